//! The input is a path. Its braces must stand for the names that rewriting it a group at a time
//! gives, or be refused for their number.
#![no_main]

use stridewise_store::braces::Braces;

const MOST_NAMES: usize = 1000;

/// Where the first list in braces begins, has its commas and ends.
fn first_list(text: &[u8]) -> Option<Vec<usize>> {
    (0..text.len()).filter(|&start| text[start] == b'{').find_map(|start| {
        let mut marks = vec![start];
        let mut depth = 0;
        for (place, byte) in text.iter().enumerate().skip(start + 1) {
            match byte {
                b'{' => depth += 1,
                b',' if depth == 0 => marks.push(place),
                b'}' if depth == 0 => {
                    return (marks.len() > 1).then(|| [marks, vec![place]].concat());
                }
                b'}' => depth -= 1,
                _ => {}
            }
        }
        None
    })
}

fn rewritten(text: &[u8]) -> Vec<Vec<u8>> {
    let Some(marks) = first_list(text) else { return vec![text.to_vec()] };
    let before = &text[..marks[0]];
    let endings = rewritten(&text[marks[marks.len() - 1] + 1..]);
    let items = marks.windows(2).flat_map(|two| rewritten(&text[two[0] + 1..two[1]]));
    let names = |item: Vec<u8>| endings.iter().map(move |end| [before, &item[..], end].concat());
    items.flat_map(names).collect()
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let braces = Braces::parse(text);
    let Ok(names) = braces.expand(MOST_NAMES) else { return };
    assert!((1..=MOST_NAMES).contains(&names.len()));
    let fixed = &text[..braces.start().unwrap_or(text.len())];
    assert!(names.iter().all(|name| name.starts_with(fixed) && name.len() <= text.len()));
    if !text.windows(2).any(|two| two == b"..") {
        assert_eq!(names, rewritten(text));
    }
});
