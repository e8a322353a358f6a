//! The input is five bytes that choose a crop and a reduction, and then a JPEG file.
//!
//! Whether the file is refused must not depend on the crop, whose pixels must be those of the whole
//! image, at the full size and at the reduced one.
#![no_main]

use stridewise_core::error::ErrorKind;
use stridewise_core::tensor::Tensor;
use stridewise_media::image::codec::{self, Request};
use stridewise_media::image::{ImageMode, Part, Reading, index_of, whole};

/// Larger images only take longer.
const MAX_PIXELS: u64 = 1 << 16;

/// At least one row and one column of an image of `size`.
fn part_of(size: [usize; 2], choices: [u8; 4]) -> Part {
    [0, 1].map(|axis| {
        let start = size[axis] * usize::from(choices[axis]) / 256;
        start..start + 1 + (size[axis] - start) * usize::from(choices[2 + axis]) / 256
    })
}

fn pixels(image: &Tensor, part: &Part) -> Vec<u8> {
    image.index(&index_of(part)).unwrap().to_vec().unwrap()
}

/// The fuzzer's hook aborts at any panic. Those of zune-jpeg become errors, and so are passed over,
/// but our own decoder must have none.
fn pass_over_foreign_panics() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("zune-")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: pass_over_foreign_panics(), |bytes: &[u8]| {
    let Some((&[top, left, high, wide, options], file)) = bytes.split_first_chunk() else { return };
    if codec::image_format(file) != Some("JPEG") {
        return;
    }
    let crop = |size| part_of(size, [top, left, high, wide]);
    let size_of = |image: &Tensor| [image.shape()[0], image.shape()[1]];
    let upright = options & 4 != 0;
    let request = Request { mode: ImageMode::Unchanged, upright, max_pixels: MAX_PIXELS };

    let all = codec::decode(file, &request, &|_| None);
    let some = codec::decode(file, &request, &|size| Some(Reading::exactly(crop(size))));
    match (&all, &some) {
        (Ok(all), Ok(some)) => {
            let part = crop(size_of(all));
            assert_eq!(pixels(all, &part), pixels(some, &part));
        }
        (Err(error), Err(_)) => assert_eq!(error.kind(), ErrorKind::Format, "{error:?}"),
        _ => panic!("the crop decides whether it is refused: {all:?}, {some:?}"),
    }

    // The reduced decoder is only given files whose header is sound, and works as they are stored.
    let stored = std::cell::Cell::new(None);
    _ = codec::decode(file, &Request { upright: false, ..request }, &|size| {
        stored.set(Some(size));
        Some(Reading::exactly([0..1, 0..1]))
    });
    let Some(size) = stored.get() else { return };
    let factor = [2, 4, 8, 2][usize::from(options & 3)];
    let part = crop(size);
    let reduced = |part: &Part| codec::decode_reduced_jpeg(file, part, factor).unwrap();
    match (reduced(&whole(size)), reduced(&part)) {
        (Some(small), Some(some)) => {
            assert!(all.is_ok(), "only the reduced decoder accepts it");
            let part = part.map(|range| range.start / factor..range.end.div_ceil(factor));
            assert_eq!(pixels(&small, &part), pixels(&some, &part));
        }
        (None, None) => {}
        _ => panic!("the crop decides whether it is reduced"),
    }
});
