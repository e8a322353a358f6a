//! The choice of instruction set, made once at run time.

use crate::process::Setting;

/// A set of kernels. Only [`Isa::current`] makes a vector variant, so holding one proves that the
/// processor has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    /// Whatever the compiler makes for the target's baseline.
    Portable,
    /// AVX2 with F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Isa {
    /// The best set that this processor has, unless `STRIDEWISE_SIMD=portable`.
    #[inline]
    pub fn current() -> Self {
        static VECTORS: Setting = Setting::new();
        let allowed = || std::env::var_os("STRIDEWISE_SIMD").is_none_or(|name| name != "portable");
        match VECTORS.get(|| allowed().into()) {
            0 => Self::Portable,
            #[cfg(target_arch = "x86_64")]
            _ if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") => Self::Avx2,
            #[cfg(target_arch = "aarch64")]
            _ if std::arch::is_aarch64_feature_detected!("neon") => Self::Neon,
            _ => Self::Portable,
        }
    }
}

/// Whether a loop outside this crate may use AVX2: the processor has it, and the user allows it.
#[inline]
pub fn has_avx2() -> bool {
    match Isa::current() {
        Isa::Portable => false,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => true,
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => false,
    }
}
