//! Horizontal bar charts in SVG. Text is written as it is, so it must hold no markup.

const WIDTH: usize = 720;
const BARS_START: usize = 145;
const LONGEST_BAR: f64 = 410.0;
const TITLE_HEIGHT: usize = 36;
const BAR_HEIGHT: usize = 13;
const BAR_PITCH: usize = 16;
const GROUP_GAP: usize = 10;
/// There is no background, and this grey stands out from white as well as from black.
const TEXT_COLOUR: &str = "#737d87";

pub struct Bar {
    pub value: f64,
    pub label: String,
    pub colour: &'static str,
}

pub struct Group {
    pub name: String,
    pub bars: Vec<Bar>,
}

/// Whether the longest bar of the chart, or of each group, fills the width.
#[derive(Clone, Copy)]
pub enum Scale {
    Shared,
    PerGroup,
}

pub fn svg(title: &str, scale: Scale, groups: &[Group]) -> String {
    let largest_in = |group: &Group| {
        let values = group.bars.iter().map(|bar| bar.value);
        values.fold(f64::MIN_POSITIVE, f64::max)
    };
    let (mut body, mut top) = (String::new(), TITLE_HEIGHT);
    for group in groups {
        let largest = match scale {
            Scale::Shared => groups.iter().map(largest_in).fold(0.0, f64::max),
            Scale::PerGroup => largest_in(group),
        };
        let (x, y) = (BARS_START - 8, top + group.bars.len() * BAR_PITCH / 2 + 3);
        body += &format!(
            "<text x='{x}' y='{y}' text-anchor='end' font-weight='bold'>{}</text>\n",
            group.name
        );
        for bar in &group.bars {
            let Bar { label, colour, .. } = bar;
            let length = (bar.value / largest * LONGEST_BAR).ceil() as usize;
            let (x, y) = (BARS_START + length + 6, top + BAR_HEIGHT - 2);
            body += &format!(
                "<rect x='{BARS_START}' y='{top}' width='{length}' height='{BAR_HEIGHT}' fill='{colour}'/>\
                 <text x='{x}' y='{y}'>{label}</text>\n"
            );
            top += BAR_PITCH;
        }
        top += GROUP_GAP;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{top}' viewBox='0 0 {WIDTH} {top}' \
         role='img' font-family='sans-serif' font-size='12' fill='{TEXT_COLOUR}'>\n\
         <title>{title}</title>\n\
         <text x='4' y='18' font-size='14' font-weight='bold'>{title}</text>\n\
         {body}</svg>\n"
    )
}
