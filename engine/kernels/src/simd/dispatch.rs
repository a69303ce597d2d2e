//! Run-time CPU dispatch: detects instruction sets, and compiles each kernel for all of them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    /// AVX-512, with AMX for int8 tiles of 16 or 32 rows.
    #[cfg(target_arch = "x86_64")]
    Amx,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// A kernel set. Holding one proves that this CPU can run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels(InstructionSet);

impl Kernels {
    /// Returns every set that this CPU can run, fastest first.
    ///
    /// The features tested here must cover those that `vectorized!` enables.
    pub fn available() -> Vec<Self> {
        let mut sets = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            if avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512vnni") {
                sets.extend(super::amx::is_usable().then_some(Self(InstructionSet::Amx)));
                sets.push(Self(InstructionSet::Avx512));
            }
            if avx2 {
                sets.push(Self(InstructionSet::Avx2));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            sets.push(Self(InstructionSet::Neon));
        }
        sets.push(Self(InstructionSet::Portable));
        sets
    }

    pub fn fastest() -> Self {
        Self::available()[0]
    }

    pub fn named(name: &str) -> Result<Self, UnavailableKernels> {
        let found = Self::available().into_iter().find(|set| set.name() == name);
        found.ok_or_else(|| UnavailableKernels(name.to_owned()))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Amx => "amx",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => "neon",
            InstructionSet::Portable => "portable",
        }
    }

    /// Returns the largest tile height. An int8 GEMM is fastest on a multiple of it.
    pub fn tile_rows(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Amx => super::MAX_TILE_ROWS,
            _ => super::TILE_ROWS,
        }
    }

    pub(crate) fn instruction_set(self) -> InstructionSet {
        self.0
    }
}

/// The error for a kernel set that is unknown, or that this CPU cannot run.
#[derive(Debug)]
pub struct UnavailableKernels(String);

impl fmt::Display for UnavailableKernels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = Kernels::available().iter().map(|set| set.name()).collect();
        let names = names.join(", ");
        write!(f, "this CPU has no {:?} kernels; it can run {names}", self.0)
    }
}

impl std::error::Error for UnavailableKernels {}

/// Turns a function that is generic over a `Vector` into one that takes `Kernels` first.
///
/// Whatever the body calls with vectors must be `#[inline(always)]`, and not a closure: code that
/// is not inlined is compiled without the instruction set, and runs many times slower.
macro_rules! vectorized {
    ($(#[$meta:meta])* $vis:vis fn $name:ident<$V:ident>($($arg:ident: $ty:ty),* $(,)?)
        $(-> $out:ty)? $body:block) => {
        $(#[$meta])*
        $vis fn $name(kernels: $crate::Kernels, $($arg: $ty),*) $(-> $out)? {
            use $crate::simd::{self, InstructionSet};

            #[inline(always)]
            fn generic<$V: simd::Vector>($($arg: $ty),*) $(-> $out)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
            fn avx512($($arg: $ty),*) $(-> $out)? {
                generic::<simd::avx512::Avx512>($($arg),*)
            }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c")]
            fn avx2($($arg: $ty),*) $(-> $out)? {
                generic::<simd::avx2::Avx2>($($arg),*)
            }
            #[cfg(target_arch = "aarch64")]
            #[target_feature(enable = "neon,dotprod")]
            fn neon($($arg: $ty),*) $(-> $out)? {
                generic::<simd::neon::Neon>($($arg),*)
            }

            match kernels.instruction_set() {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: `Kernels::available` found these features.
                InstructionSet::Amx | InstructionSet::Avx512 => unsafe { avx512($($arg),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                InstructionSet::Avx2 => unsafe { avx2($($arg),*) },
                #[cfg(target_arch = "aarch64")]
                // SAFETY: as above.
                InstructionSet::Neon => unsafe { neon($($arg),*) },
                InstructionSet::Portable => generic::<simd::portable::Portable>($($arg),*),
            }
        }
    };
}

/// Calls `function::<V, ROWS>` with a height of 1 to `TILE_ROWS` as a constant.
macro_rules! for_tile_height {
    ($rows:expr, $function:ident::<$V:ident>($($arg:expr),* $(,)?)) => {
        match $rows {
            1 => $function::<$V, 1>($($arg),*),
            2 => $function::<$V, 2>($($arg),*),
            3 => $function::<$V, 3>($($arg),*),
            4 => $function::<$V, 4>($($arg),*),
            5 => $function::<$V, 5>($($arg),*),
            $crate::TILE_ROWS => $function::<$V, { $crate::TILE_ROWS }>($($arg),*),
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}

pub(crate) use {for_tile_height, vectorized};
