//! The `settings!` macro, which declares a typed struct and its table of settings together, so that parsing,
//! DescribeConfigs and the manual cannot drift apart.

/// Declares a struct whose fields are settings, with its `SETTINGS` table and a `resolve` function that fills it.
/// Each field's doc comment is also the setting's entry in the manual. Fields in a `derived` block are not settings,
/// and are passed to `resolve`.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $( $(#[doc = $doc:literal])+ $field:ident: $type:ty = $setting:expr, )+
        }
        $(derived { $( $(#[$derived_attribute:meta])* $derived:ident: $derived_type:ty, )+ })?
    ) => {
        $(#[$attribute])*
        #[derive(Debug, Clone)]
        $visibility struct $name {
            $( $(#[doc = $doc])+ pub $field: $type, )+
            $($( $(#[$derived_attribute])* pub $derived: $derived_type, )+)?
        }

        impl $name {
            pub(crate) const SETTINGS: &[$crate::setting::Setting] =
                &[$( $setting.documented(concat!($($doc),+)) ),+];

            #[allow(clippy::too_many_arguments, reason = "one for each derived field")]
            pub(crate) fn resolve(
                layers: &$crate::Layers<'_>
                $($(, $derived: $derived_type)+)?
            ) -> Self {
                let mut values = Self::SETTINGS.iter().map(|setting| layers.value(setting));
                Self {
                    $( $field: $crate::value::FromValue::from_value(values.next().flatten()), )+
                    $($( $derived, )+)?
                }
            }
        }
    };
}
pub(super) use settings;
