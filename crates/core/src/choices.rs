//! Options that are chosen by name.

/// Defines an enum whose variants are parsed from, and written as, their names in Python. The first
/// is the default.
///
/// The second form leaves the attributes of the enum, and of its method `name`, to the caller.
#[macro_export]
macro_rules! choices {
    ($(#[$about:meta])* $choice:ident for $option:literal {
        $(#[$about_default:meta])* $default:ident = $default_name:literal,
        $($(#[$about_other:meta])* $other:ident = $name:literal,)+
    }) => {
        $crate::choices! {
            $(#[$about])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[non_exhaustive]
            pub enum $choice for $option {
                $(#[$about_default])* #[default] $default = $default_name,
                $($(#[$about_other])* $other = $name,)+
            }
            #[doc(hidden)] fn name;
        }
    };
    ($(#[$about:meta])* $visibility:vis enum $choice:ident for $option:literal {
        $($(#[$about_variant:meta])* $variant:ident = $name:literal,)+
    } $($(#[$about_name:meta])* fn name;)?) => {
        $(#[$about])*
        $visibility enum $choice {
            $($(#[$about_variant])* $variant,)+
        }

        impl $choice {
            /// The name that [`str::parse`] takes.
            $($(#[$about_name])*)?
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }

        impl std::str::FromStr for $choice {
            type Err = $crate::error::Error;

            fn from_str(name: &str) -> $crate::error::Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err($crate::error!(Value, "{} is one of {:?}, not {name:?}", $option, [$($name),+])),
                }
            }
        }
    };
}
pub use choices;
