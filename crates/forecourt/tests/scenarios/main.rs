//! The product from the outside: a real server on loopback, a scripted origin, and a clock that the test moves.

mod harness;

mod freshness;
