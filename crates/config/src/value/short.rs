//! A table that may be written as the value of its main key alone: `redirect = "/new"` for `redirect = { to = "/new" }`.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

pub trait HasMainKey {
    const MAIN_KEY: &'static str;
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Short<T>(pub T);

impl<T> Deref for Short<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + HasMainKey> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextOrTable(PhantomData)).map(Self)
    }
}

struct TextOrTable<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + HasMainKey> de::Visitor<'de> for TextOrTable<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "text, or a table such as {{ {} = \"…\" }}", T::MAIN_KEY)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let table = toml::Table::from_iter([(T::MAIN_KEY.to_owned(), text.into())]);
        T::deserialize(table).map_err(|error| E::custom(error.message()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table))
    }
}

macro_rules! main_keys {
    ($($table:ty => $key:literal),* $(,)?) => {$(
        impl $crate::value::HasMainKey for $table {
            const MAIN_KEY: &'static str = $key;
        }
    )*};
}
pub(crate) use main_keys;
