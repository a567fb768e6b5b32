//! The kinds of value that the file holds, read as people type them.

mod address;
mod expression;
mod list;
mod pattern;
mod quantity;
mod short;

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de;

pub use address::{Endpoint, Listen, Network, Networks, Protocol, ServerAddress};
pub use expression::{Pattern, compile_pattern};
pub use list::List;
pub use pattern::{Extension, Glob, HostPattern, LanguageTag, Names, PathPrefix, Statuses};
pub use quantity::{Size, Span};
pub(crate) use short::main_keys;
pub use short::{HasMainKey, Short};

/// Reads a type through its `FromStr`, from a string or a bare number, and writes it through its `Display`.
macro_rules! written_as_text {
    ($type:ty, $expected:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::value::TextVisitor($expected, std::marker::PhantomData))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    };
}
pub(crate) use written_as_text;

pub(crate) struct TextVisitor<T>(pub &'static str, pub PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}
