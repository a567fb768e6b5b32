//! HeaderValues that can be written in several forms, such as a flag or a table.
//!
//! Serde's untagged enums would lose the position and the text of an error inside a table, and so does
//! `serde-untagged`. [`written_as!`] keeps both, and makes the parser and the schema from one list of forms.

use std::marker::PhantomData;
use std::ops::Deref;

use serde::{Serialize, de};

/// The serde visitor for a type that [`written_as!`] describes.
pub(crate) struct FormsVisitor<T>(pub PhantomData<T>);

/// Implements `Deserialize` and `JsonSchema` for a type, from what an error says was expected and a list of forms.
///
/// Each form names a kind of TOML value, the type to read it as, and an expression that gives a `Result`.
macro_rules! written_as {
    ($(impl<$param:ident $(: $bound:ident)?>)? for $type:ty, $expected:expr,
        $($kind:ident($value:ident: $form:ty) => $result:expr,)*
    ) => {
        impl<'de $(, $param: serde::Deserialize<'de> $(+ $bound)?)?> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::value::FormsVisitor::<Self>(std::marker::PhantomData))
            }
        }

        impl<'de $(, $param: serde::Deserialize<'de> $(+ $bound)?)?> serde::de::Visitor<'de>
            for $crate::value::FormsVisitor<$type>
        {
            type Value = $type;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                write!(f, "{}", $expected)
            }

            $($crate::value::written_as!(@$kind $value: $form => $result);)*
        }

        impl$(<$param: schemars::JsonSchema>)? schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "anyOf": [$(generator.subschema_for::<$form>()),*] })
            }
        }
    };
    (@boolean $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_bool<E: Error>(bool) E, BoolDeserializer, $($form)*);
    };
    (@integer $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_i64<E: Error>(i64) E, I64Deserializer, $($form)*);
    };
    (@float $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_f64<E: Error>(f64) E, F64Deserializer, $($form)*);
    };
    (@string $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_str<E: Error>(&str) E, StrDeserializer, $($form)*);
    };
    (@array $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_seq<A: SeqAccess<'de> >(A) A::Error, SeqAccessDeserializer, $($form)*);
    };
    (@table $($form:tt)*) => {
        $crate::value::written_as!(@visit visit_map<A: MapAccess<'de> >(A) A::Error, MapAccessDeserializer, $($form)*);
    };
    (@visit $visit:ident<$param:ident: $bound:ident$(<$life:lifetime>)?>($input:ty) $error:ty, $reader:ident,
        $value:ident: $form:ty => $result:expr
    ) => {
        fn $visit<$param: serde::de::$bound$(<$life>)?>(self, input: $input) -> Result<Self::Value, $error> {
            let $value: $form = serde::Deserialize::deserialize(serde::de::value::$reader::new(input))?;
            $result
        }
    };
}
pub(crate) use written_as;

/// Reads a type through its `FromStr`, from a string or a bare number, and writes it through its `Display`.
macro_rules! written_as_text {
    ($type:ty, $expected:literal) => {
        $crate::value::written_as!(for $type, $expected,
            string(text: String) => text.trim().parse().map_err(serde::de::Error::custom),
            integer(number: i64) => number.to_string().parse().map_err(serde::de::Error::custom),
            float(number: f64) => number.to_string().parse().map_err(serde::de::Error::custom),
        );

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    };
}
pub(crate) use written_as_text;

/// Implements `Display` for tuple structs that wrap their own text.
macro_rules! displayed_as_first_field {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }
    )*};
}
pub(crate) use displayed_as_first_field;

/// A list, which may be written without brackets when it has one member.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct List<T>(pub Vec<T>);

written_as!(impl<T> for List<T>, "a list such as [\"a\", \"b\"]",
    string(one: T) => Ok(List(vec![one])),
    integer(one: T) => Ok(List(vec![one])),
    array(all: Vec<T>) => Ok(List(all)),
);

impl<T> List<T> {
    /// Whether the list has no member. Serde's `skip_serializing_if` needs this as a function of the type.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: Clone + PartialEq> List<T> {
    /// The members of `first`, followed by those of `second` that it lacks.
    pub fn joined(first: &[T], second: &[T]) -> Self {
        Self(first.iter().chain(second.iter().filter(|member| !first.contains(member))).cloned().collect())
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: ToString> From<List<T>> for Vec<String> {
    fn from(list: List<T>) -> Self {
        list.iter().map(T::to_string).collect()
    }
}

/// A table that may be written as the value of its main key alone: `redirect = "/new"` for `redirect = { to = "/new" }`.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Short<T>(pub T);

written_as!(impl<T: HasMainKey> for Short<T>, format!("text, or a table such as {{ {} = \"…\" }}", T::MAIN_KEY),
    string(text: String) => {
        let table = toml::Table::from_iter([(T::MAIN_KEY.to_owned(), text.into())]);
        T::deserialize(table).map(Short).map_err(|error| de::Error::custom(error.message()))
    },
    table(table: T) => Ok(Short(table)),
);

impl<T> Deref for Short<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A table that can be used in [`Short`].
pub trait HasMainKey {
    /// The key that a bare string is the value of.
    const MAIN_KEY: &'static str;
}

/// Implements [`HasMainKey`] for each of these tables.
macro_rules! main_keys {
    ($($table:ty => $key:literal),* $(,)?) => {$(
        impl $crate::value::HasMainKey for $table {
            const MAIN_KEY: &'static str = $key;
        }
    )*};
}
pub(crate) use main_keys;
