//! The macros that make a rule file's sections and choices readable, and part of its JSON Schema.

/// A field's name in the file.
macro_rules! spelt {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $name:literal) => {
        $name
    };
}

/// Defines sections in which every field is optional, and an unknown one is an error.
macro_rules! sections {
    ($(#[doc = $doc:literal] $visibility:vis $name:ident {
        $($(#[$meta:meta])* $field:ident $(= $spelt:literal)?: $type:ty $(as $shape:literal)?,)+
    })+) => {$(
        #[doc = $doc]
        #[derive(Clone, Debug, Default)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(default, deny_unknown_fields))]
        $visibility struct $name {$(
            $(#[$meta])*
            $(#[cfg_attr(feature = "schema", schemars(rename = $spelt))])?
            $(#[cfg_attr(feature = "schema", schemars(with = $shape))])?
            pub $field: $type,
        )+}

        impl Setting for $name {
            fn blank() -> Self {
                Self::default()
            }

            fn expected(&self) -> &'static str {
                "a mapping of settings"
            }

            fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
                if matches!(found, Found::Mapping | Found::Nothing) { Ok(()) } else { Err(Complaint::Kind) }
            }

            fn part(&mut self, name: Option<&str>) -> Result<&mut dyn Setting, Complaint> {
                const NAMES: &[&str] = &[$($crate::shapes::spelt!($field $($spelt)?)),+];
                let fields: [&mut dyn Setting; _] = [$(&mut self.$field),+];
                let index = $crate::read::position("setting", name.unwrap_or_default(), NAMES)?;
                fields.into_iter().nth(index).ok_or(Complaint::Kind)
            }
        }
    )+};
}

/// Lets an enum be read from one of a few words.
macro_rules! words {
    ($name:ident { $($variant:ident = $word:literal,)+ }) => {
        impl Setting for $name {
            fn blank() -> Self {
                Self::default()
            }

            fn expected(&self) -> &'static str {
                concat!("one of:", $(" ", $word),+)
            }

            fn set(&mut self, found: Found<'_>) -> Result<(), Complaint> {
                let Found::Text(word) = found else { return Err(Complaint::Kind) };
                *self = [$(Self::$variant),+][$crate::read::position("value", word, &[$($word),+])?];
                Ok(())
            }
        }
    };
}

/// Defines settings that are one of a few words. The first is the default.
macro_rules! choices {
    ($($name:ident { $($(#[$meta:meta])* $variant:ident = $word:literal,)+ })+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        pub(crate) enum $name {
            #[default]
            $($(#[$meta])* #[cfg_attr(feature = "schema", schemars(rename = $word))] $variant,)+
        }

        impl $name {
            #[allow(dead_code)]
            pub fn name(self) -> &'static str {
                [$($word),+][self as usize]
            }
        }

        words!($name { $($variant = $word,)+ });
    )+};
}

pub(crate) use {choices, sections, spelt, words};
