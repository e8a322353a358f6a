//! The choice of instruction set, made once at run time.

use crate::process::Setting;
use crate::warnings::warn;

/// A level of kernels. Only [`Isa::current`] makes a vector variant, so holding one proves that the
/// processor has it, and every level below it.
///
/// Match on it without a wildcard, so that a new level cannot fall back to slower code unseen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    /// Whatever the compiler makes for the target's baseline.
    Portable,
    /// AVX2 with F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512 F, BW, DQ, VL and VBMI. The last leaves out Intel's processors before Ice Lake, which
    /// lower their clock for wide vectors and so slow the whole program.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// The levels of this architecture, lowest first, with their names for `STRIDEWISE_SIMD`.
const LEVELS: &[(Isa, &str)] = &[
    (Isa::Portable, "portable"),
    #[cfg(target_arch = "x86_64")]
    (Isa::Avx2, "avx2"),
    #[cfg(target_arch = "x86_64")]
    (Isa::Avx512, "avx512"),
    #[cfg(target_arch = "aarch64")]
    (Isa::Neon, "neon"),
];

impl Isa {
    /// The highest level that this processor has, up to the one that `STRIDEWISE_SIMD` names.
    #[inline]
    pub fn current() -> Self {
        static LEVEL: Setting = Setting::new();
        LEVELS[LEVEL.get(choose_level)].0
    }

    /// Whether AVX2 and F16C may be used.
    #[inline]
    pub fn has_avx2(self) -> bool {
        match self {
            Self::Portable => false,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::Avx512 => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => false,
        }
    }

    /// Whether the processor has what this level adds to the one below.
    fn is_present(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("avx512vbmi")
            }
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
        }
    }
}

/// The place in [`LEVELS`] of the level to use.
#[cold]
fn choose_level() -> usize {
    let present = LEVELS.iter().take_while(|(isa, _)| isa.is_present()).count() - 1;
    let Some(asked) = std::env::var_os("STRIDEWISE_SIMD").filter(|name| !name.is_empty()) else {
        return present;
    };
    let cap = LEVELS.iter().position(|&(_, name)| asked == name);
    if cap.is_none() {
        let names: Vec<_> = LEVELS.iter().map(|&(_, name)| name).collect();
        warn(format!("STRIDEWISE_SIMD={asked:?} is ignored: it can be {}", names.join(", ")));
    }
    cap.map_or(present, |cap| cap.min(present))
}

/// Whether a loop outside this crate may use AVX2: the processor has it, and the user allows it.
#[inline]
pub fn has_avx2() -> bool {
    Isa::current().has_avx2()
}

/// The same for AVX-512 F, BW, DQ, VL and VBMI.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn has_avx512() -> bool {
    Isa::current() == Isa::Avx512
}
