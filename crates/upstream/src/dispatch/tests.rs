//! The dispatcher, on a clock that is a number.
