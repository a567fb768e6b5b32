//! The macro that defines a table of the file, and the rule by which one table inherits from another.

/// Defines a table whose keys are all optional, with its parser, its schema and its defaults.
///
/// A key is written as `name: Type = default`, or as `name: Type` for the type's own default. Its doc comment is shown
/// to operators by their editors. After `inherited`, the table also implements [`Setting`], key by key.
macro_rules! table {
    ($(#[$meta:meta])* $vis:vis struct $table:ident {
        $($(#[$key_meta:meta])* $key_vis:vis $key:ident: $type:ty $(= $default:expr)?,)*
    }) => {
        #[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, default)]
        $(#[$meta])*
        $vis struct $table {
            $($(#[$key_meta])* $key_vis $key: $type,)*
        }

        impl Default for $table {
            fn default() -> Self {
                Self { $($key: $crate::table::table!(@default $($default)?),)* }
            }
        }
    };
    (inherited $(#[$meta:meta])* $vis:vis struct $table:ident {
        $($(#[$key_meta:meta])* $key_vis:vis $key:ident: $type:ty,)*
    }) => {
        $crate::table::table!($(#[$meta])* $vis struct $table { $($(#[$key_meta])* $key_vis $key: $type,)* });

        impl $crate::table::Setting for $table {
            fn fill_from(&mut self, lesser: &Self) {
                $(self.$key.fill_from(&lesser.$key);)*
            }

            fn yield_to(&mut self, greater: &Self) {
                $(self.$key.yield_to(&greater.$key);)*
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
pub(crate) use table;

/// A value that is inherited: a route's takes precedence over its site's, and a site's over its profile's.
pub(crate) trait Setting {
    /// Fills in what this value leaves unset from one of lower precedence.
    fn fill_from(&mut self, lesser: &Self);
    /// Unsets what a value of higher precedence sets.
    fn yield_to(&mut self, greater: &Self);
}

impl<T: Clone> Setting for Option<T> {
    fn fill_from(&mut self, lesser: &Self) {
        *self = self.take().or_else(|| lesser.clone());
    }

    fn yield_to(&mut self, greater: &Self) {
        if greater.is_some() {
            *self = None;
        }
    }
}
