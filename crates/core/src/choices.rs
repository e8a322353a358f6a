//! Options that are chosen by name.

/// Defines an enum whose variants are parsed from, and written as, their names in Python. The first
/// is the default.
#[macro_export]
macro_rules! choices {
    ($(#[$about:meta])* $choice:ident for $option:literal {
        $(#[$about_default:meta])* $default:ident = $default_name:literal,
        $($(#[$about_other:meta])* $other:ident = $name:literal,)+
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $choice {
            $(#[$about_default])*
            #[default]
            $default,
            $($(#[$about_other])* $other,)+
        }

        impl $choice {
            #[doc(hidden)]
            pub fn name(self) -> &'static str {
                match self {
                    Self::$default => $default_name,
                    $(Self::$other => $name,)+
                }
            }
        }

        impl std::str::FromStr for $choice {
            type Err = $crate::error::Error;

            fn from_str(name: &str) -> $crate::error::Result<Self> {
                match name {
                    $default_name => Ok(Self::$default),
                    $($name => Ok(Self::$other),)+
                    _ => Err($crate::error!(Value, "{} is one of {:?}, not {name:?}", $option, [$default_name, $($name),+])),
                }
            }
        }
    };
}
pub use choices;
