//! The first two bytes pick what is asked for, and the rest is a whole clip.
#![no_main]

use stridewise_core::guard::silence_caught_panics;
use stridewise_media::audio::codec::describe_audio;
use stridewise_media::audio::{Request, decode, decoded_shape};

// The fuzzer's own hook aborts at any panic, also at one in symphonia that the decoder would catch.
libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |input: &[u8]| {
    let &[options, start, ref clip @ ..] = input else { return };
    let request = Request {
        rate: [8_000, 16_000][usize::from(options & 1)],
        mono: options & 2 == 0,
        offset: f64::from(start) / 256.0,
        duration: (options & 4 != 0).then_some(0.05),
        max_samples: 1 << 20,
    };
    // Headers are read by our code alone, so no panic may have been caught there.
    if let Err(error) = describe_audio(clip) {
        assert!(!error.to_string().contains("invalid data"), "{error}");
    }
    // Batches are formed by the header's length, so a clip has that length or is refused.
    if let Ok(samples) = decode(clip, &request) {
        assert_eq!(samples.shape(), &decoded_shape(clip, &request).unwrap()[..]);
    }
});
