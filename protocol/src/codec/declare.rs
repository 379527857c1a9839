//! The macros that turn one declaration of a message into its type, defaults, encoder and decoder.

/// Declares structures with public fields, and their [`Wire`](crate::Wire) codec.
///
/// A field is `name: Type [rules] = default`; the last two parts are optional.
///
/// | Rules | Meaning |
/// |---|---|
/// | none | in every version |
/// | `[3..]`, `[2..=4]`, `[1]` | only in these versions; the default in the others |
/// | `[0.., nullable 7..]` | an `Option`, null only from version 7; before, `None` goes out empty |
/// | `[10.., tag 0]` | tagged, and sent only if not the default; declare tags in ascending order |
///
/// ```
/// use ringlog_protocol::{Message, message, wire_structs};
///
/// wire_structs! {
///     pub struct Visit {
///         name: String,
///         leader_epoch: i32 [1..] = -1,
///         note: Option<String> [2.., tag 0],
///     }
/// }
/// message!(Visit, versions 0..=2, flexible 2..);
///
/// let visit = Visit { name: "a".into(), leader_epoch: 7, note: None };
/// let bytes = visit.to_versioned_bytes(0);
/// assert_eq!(*bytes, [0, 0, 0, 1, b'a']);
/// assert_eq!(Visit::from_versioned_bytes(&bytes), Ok((0, Visit { leader_epoch: -1, ..visit })));
/// ```
#[macro_export]
macro_rules! wire_structs {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field:ident: $type:ty $([$($rules:tt)*])? $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $visibility struct $name {
            $($(#[$field_attribute])* pub $field: $type,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: $crate::__field!(default $type $(= $default)?),)* }
            }
        }

        // Structures without tagged fields leave the closures' variables unused.
        #[allow(unused_mut, unused_variables)]
        impl $crate::Wire for $name {
            #[inline]
            fn encode<B: $crate::codec::Buffer>(
                &self,
                encoder: &mut $crate::codec::Encoder<'_, B>,
            ) {
                $($crate::__field!(encode encoder, &self.$field; $($($rules)*)?);)*
                encoder.tagged_fields(|encoder| {
                    let mut count = 0;
                    $($crate::__field!(
                        encode_tagged encoder, count, self.$field,
                        $crate::__field!(default $type $(= $default)?); $($($rules)*)?
                    );)*
                    count
                });
            }

            #[inline]
            fn decode(
                decoder: &mut $crate::codec::Decoder<'_>,
            ) -> ::std::result::Result<Self, $crate::DecodeError> {
                let mut value = Self {$(
                    $field: $crate::__field!(
                        decode decoder, $crate::__field!(default $type $(= $default)?);
                        $($($rules)*)?
                    ),
                )*};
                decoder.tagged_fields(|tag, decoder| {
                    $($crate::__field!(decode_tagged decoder, tag, value.$field; $($($rules)*)?);)*
                    Ok(())
                })?;
                Ok(value)
            }
        }

        $crate::__sample!($name { $($field [$($($rules)*)?])* });
    )*};
}

/// Makes a structure a [`Message`](crate::Message): `message!(Type, versions 0..=4, flexible 4..)`.
/// Leave `flexible` out if no version is.
#[macro_export]
macro_rules! message {
    ($name:ty, versions $versions:expr $(, flexible $flexible:pat)?) => {
        impl $crate::Message for $name {
            const VERSIONS: ::std::ops::RangeInclusive<i16> = $versions;

            #[inline]
            fn is_flexible(_version: i16) -> bool {
                false $(|| matches!(_version, $flexible))?
            }
        }
    };
}

/// One field's part in each generated function, chosen by the field's rules.
#[doc(hidden)]
#[macro_export]
macro_rules! __field {
    (default $type:ty) => {
        <$type>::default()
    };
    (default $type:ty = $default:expr) => {
        $default
    };

    (encode $encoder:ident, $value:expr;) => {
        $crate::Wire::encode($value, $encoder)
    };
    (encode $encoder:ident, $value:expr; $versions:pat) => {
        if matches!($encoder.version(), $versions) {
            $crate::Wire::encode($value, $encoder);
        }
    };
    (encode $encoder:ident, $value:expr; $versions:pat, nullable $nullable:pat) => {
        if matches!($encoder.version(), $versions) {
            $encoder.option($value, matches!($encoder.version(), $nullable));
        }
    };
    (encode $encoder:ident, $value:expr; $versions:pat, tag $tag:literal) => {};

    (decode $decoder:ident, $default:expr;) => {
        $crate::Wire::decode($decoder)?
    };
    (decode $decoder:ident, $default:expr; $versions:pat) => {
        match $decoder.version() {
            $versions => $crate::Wire::decode($decoder)?,
            _ => $default,
        }
    };
    (decode $decoder:ident, $default:expr; $versions:pat, nullable $nullable:pat) => {
        match $decoder.version() {
            $versions => $decoder.option(matches!($decoder.version(), $nullable))?,
            _ => $default,
        }
    };
    (decode $decoder:ident, $default:expr; $versions:pat, tag $tag:literal) => {
        $default
    };

    (
        encode_tagged $encoder:ident, $count:ident, $value:expr, $default:expr;
        $versions:pat, tag $tag:literal
    ) => {
        if matches!($encoder.version(), $versions) && PartialEq::ne(&$value, &$default) {
            $encoder.tagged_field($tag, &$value);
            $count += 1;
        }
    };
    (encode_tagged $($untagged:tt)*) => {};

    (decode_tagged $decoder:ident, $found:ident, $value:expr; $versions:pat, tag $tag:literal) => {
        if $found == $tag && matches!($decoder.version(), $versions) {
            $value = $crate::Wire::decode($decoder)?;
        }
    };
    (decode_tagged $($untagged:tt)*) => {};
}

/// This crate's own tests replace this with a generator of seeded values.
#[cfg(not(test))]
#[doc(hidden)]
#[macro_export]
macro_rules! __sample {
    ($($declaration:tt)*) => {};
}
