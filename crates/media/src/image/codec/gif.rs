//! A GIF's first frame, by the gif crate.

use gif::DecodeOptions;
use stridewise_core::dtype::DType;
use stridewise_core::error::Result;

use super::{Colours, Opened, Orientation, Part, Request, broken, check_room, cut_short, zeros};

pub(super) fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"GIF87a") || bytes.starts_with(b"GIF89a")
}

pub(super) fn open<'a>(bytes: &'a [u8], request: &Request) -> Result<Opened<'a>> {
    let mut decoder = DecodeOptions::new().read_info(bytes).map_err(broken)?;
    let screen = [decoder.height(), decoder.width()].map(u32::from);
    let frame = decoder.next_frame_info().map_err(broken)?.ok_or_else(cut_short)?;
    let [top, left, height, width] =
        [frame.top, frame.left, frame.height, frame.width].map(u32::from);
    let transparent = frame.transparent;
    // As in Pillow, the image grows to hold a frame that reaches past the screen.
    let size = request.admit(screen[0].max(top + height), screen[1].max(left + width))?;
    let frame_size @ [height, width] = request.admit(height, width)?;
    check_room(bytes, frame_size, 8)?;

    let mut opacities = [u8::MAX; 256];
    if let Some(index) = transparent {
        opacities[usize::from(index)] = 0;
    }
    let colours = Colours::palette(decoder.palette().map_err(broken)?.as_chunks().0, &opacities);
    let read = move |indices: &mut [u8], _: &Part| {
        let mut frame = zeros(height * width)?;
        decoder.read_into_buffer(&mut frame).map_err(broken)?;
        indices.fill(transparent.unwrap_or(0));
        let rows = indices.chunks_exact_mut(size[1]).skip(top as usize);
        for (row, frame_row) in rows.zip(frame.chunks_exact(width)) {
            row[left as usize..][..width].copy_from_slice(frame_row);
        }
        Ok(())
    };
    let orientation = Orientation::default();
    Ok(Opened { size, colours, dtype: DType::UInt8, orientation, read: Box::new(read) })
}
