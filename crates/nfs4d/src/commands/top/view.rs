//! What the screen shows, and what the keys do. It does no I/O.

use nfs4_server::admin::activity::{Activity, Grouping, Order};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Row};

use super::table::{Column, Table};
use super::user_names::Names;
use super::watch::Sample;

/// Each is chosen by its first letter.
const GROUPINGS: [(&str, Grouping); 5] = [
    ("user", Grouping::User),
    ("file", Grouping::File),
    ("export", Grouping::Export),
    ("client", Grouping::Client),
    ("operation", Grouping::Operation),
];
/// The totals, the headings, the row for the rest, and the keys.
pub const OTHER_LINES: u16 = 4;
const SPACING: u16 = 2;
/// Figures give way until a path has this much room.
const MIN_PATH_WIDTH: u16 = 24;
/// The order in which figures give way on a narrow screen.
const EXPENDABLE: [Column; 6] = [
    Column::Errors,
    Column::Throttled,
    Column::Latency,
    Column::Read,
    Column::Written,
    Column::Operations,
];

pub struct View {
    pub by: Grouping,
    pub order: Order,
    content: Content,
}

enum Content {
    Sample(Sample, Names),
    Message(String),
}

impl Content {
    fn waiting() -> Self {
        Self::Message("Counting...".into())
    }
}

impl View {
    pub fn new(by: Grouping, order: Order) -> Self {
        let content = Content::waiting();
        Self { by, order, content }
    }

    pub fn show(&mut self, sample: Sample, names: Names) {
        self.content = Content::Sample(sample, names);
        self.sort();
    }

    pub fn show_message(&mut self, message: String) {
        self.content = Content::Message(message);
    }

    pub fn press(&mut self, key: char) {
        let chosen = GROUPINGS.iter().find(|(name, _)| name.starts_with(key));
        if let Some(&(_, by)) = chosen.filter(|(_, by)| *by != self.by) {
            (self.by, self.content) = (by, Content::waiting());
        }
        let figures = Column::all_for(self.by)
            .into_iter()
            .filter_map(Column::order);
        let orders = Vec::from_iter([Order::Load].into_iter().chain(figures));
        let place = orders.iter().position(|&it| it == self.order).unwrap_or(0);
        let step = match key {
            's' | '>' => 1,
            '<' => orders.len() - 1,
            _ => 0,
        };
        self.order = orders[(place + step) % orders.len()];
        self.sort();
    }

    /// The server chooses the rows of the next sample in the new order.
    fn sort(&mut self) {
        if let Content::Sample(sample, _) = &mut self.content {
            (sample.activity.rows).sort_by_key(|row| row.figures.rank(self.order));
        }
    }

    pub fn table(&self) -> Table {
        match &self.content {
            Content::Sample(sample, names) => Table::new(self.by, sample, Some(names)),
            Content::Message(message) => {
                let (seconds, activity) = (1.0, Activity::default());
                let mut table =
                    Table::new(self.by, &Sample { seconds, activity }, Some(&Names::new()));
                table.totals.clone_from(message);
                table
            }
        }
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [totals, body, keys] = Layout::vertical(heights).areas(frame.area());
        let table = self.table();
        frame.render_widget(table.totals.as_str(), totals);
        frame.render_widget(self.body(&table, body), body);
        frame.render_widget(self.keys(), keys);
    }

    fn body<'a>(&self, table: &'a Table, area: Rect) -> widgets::Table<'a> {
        let shown = self.fit_columns(table, area.width);
        let cell = |text: &'a str, &(index, width): &(usize, u16)| match table.columns[index] {
            Column::Path | Column::Export => end_of(text, width),
            column if column.order().is_some() => Line::raw(text).right_aligned(),
            _ => Line::raw(text),
        };
        let heading = |place: &(usize, u16)| {
            let column = table.columns[place.0];
            let heading = cell(column.heading(), place);
            match column.order() == Some(self.order) {
                true => heading.bold().underlined(),
                false => heading,
            }
        };
        let room = usize::from(area.height).saturating_sub(1 + usize::from(table.rest.is_some()));
        let rows = table.rows.iter().take(room).chain(&table.rest);
        let rows = rows.map(|row| Row::new(shown.iter().map(|it| cell(&row[it.0], it))));
        widgets::Table::new(rows, shown.iter().map(|(_, width)| *width))
            .header(Row::new(shown.iter().map(heading)).reversed())
            .column_spacing(SPACING)
    }

    /// The index and the width of each column that there is room for. A figure that is cut off
    /// would mislead, so it is shown whole or not at all.
    fn fit_columns(&self, table: &Table, room: u16) -> Vec<(usize, u16)> {
        let is_path = |index: usize| matches!(table.columns[index], Column::Path | Column::Export);
        let width = |index: usize| {
            let cells = table
                .rows
                .iter()
                .chain(&table.rest)
                .map(|row| row[index].as_str());
            let texts = cells.chain([table.columns[index].heading()]);
            let widest = texts.map(|it| Span::raw(it).width()).max().unwrap_or(0);
            let limit = if is_path(index) {
                MIN_PATH_WIDTH
            } else {
                u8::MAX.into()
            };
            widest.min(limit.into()) as u16
        };
        let needed = |shown: &[(usize, u16)]| {
            shown.iter().map(|(_, width)| width + SPACING).sum::<u16>() - SPACING
        };
        let mut shown = Vec::from_iter((0..table.columns.len()).map(|it| (it, width(it))));
        let (sorted, others): (Vec<_>, Vec<_>) =
            (EXPENDABLE.into_iter()).partition(|it| it.order() == Some(self.order));
        for column in others.into_iter().chain(sorted) {
            if needed(&shown) > room {
                shown.retain(|(index, _)| table.columns[*index] != column);
            }
        }
        let needed = needed(&shown);
        if let Some((_, width)) = shown.last_mut().filter(|(index, _)| is_path(*index)) {
            *width = room.saturating_sub(needed - *width);
        }
        shown
    }

    fn keys(&self) -> Line<'static> {
        let item = |text: String, style: Style| {
            let (key, rest) = text.split_at(1);
            let key = Span::styled(key.to_owned(), style.bold().underlined());
            [key, Span::styled(rest.to_owned(), style), Span::raw("  ")]
        };
        let groupings = GROUPINGS.map(|(name, by)| match by == self.by {
            true => item(name.into(), Style::new().reversed()),
            false => item(name.into(), Style::new()),
        });
        let mut columns = Column::all_for(self.by).into_iter();
        let sorted = columns.find(|it| it.order() == Some(self.order));
        let sort = format!("sort: {}", sorted.map_or("load", Column::heading));
        let others = [sort, "quit".into()].map(|it| item(it, Style::new()));
        groupings.into_iter().chain(others).flatten().collect()
    }
}

/// The end of a path says more than its start.
fn end_of(path: &str, width: u16) -> Line<'_> {
    let width_of = |text: &str| Span::raw(text).width();
    if width_of(path) <= width.into() {
        return Line::raw(path);
    }
    let ends = path.char_indices().rev().map(|(start, _)| &path[start..]);
    let end = ends.take_while(|end| width_of(end) < width.into()).last();
    Line::from_iter(["…", end.unwrap_or_default()])
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::{Value, json};

    use super::*;

    fn row(subject: Value, count: u64, bytes_written: u64) -> Value {
        let mut row = json!({
            "count": count, "errors": 0, "mean_seconds": 0.002,
            "bytes_read": 0, "bytes_written": bytes_written, "throttled_seconds": 0.5,
        });
        (row.as_object_mut().unwrap()).extend(subject.as_object().unwrap().clone());
        row
    }

    fn view_of(by: Grouping, rows: &[Value]) -> View {
        let activity = json!({ "activity": rows, "rest": row(json!({}), 8, 0) });
        let (seconds, activity) = (2.0, serde_json::from_value(activity).unwrap());
        let mut view = View::new(by, Order::Load);
        view.show(Sample { seconds, activity }, [(1000, "ann".into())].into());
        view
    }

    fn users() -> View {
        let rows = [
            row(json!({ "uid": 1001 }), 600, 0),
            row(json!({ "uid": 1000 }), 20, 20 << 20),
        ];
        view_of(Grouping::User, &rows)
    }

    fn files() -> View {
        let path = format!("/srv/{}/report.txt", "文書".repeat(30));
        let rows = [
            row(json!({ "path": path, "inode": 5, "export": "/srv" }), 9, 0),
            row(json!({ "path": null, "inode": 6, "export": "/srv" }), 2, 0),
        ];
        view_of(Grouping::File, &rows)
    }

    fn screen(view: &View, width: u16, height: u16) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        let lines = terminal
            .backend()
            .buffer()
            .content
            .chunks(width.max(1).into());
        let lines = lines.map(|line| String::from_iter(line.iter().map(|it| it.symbol())));
        lines.map(|line| line.trim_end().into()).collect()
    }

    #[test]
    fn the_busiest_user_comes_first_with_a_name() {
        let expected = [
            "314.0 operations, 0.0 errors, 0B read and 10.0M written a second",
            "UID       USER  OPS/S  ERRORS/S  READ/S  WRITE/S      MEAN  THROTTLED",
            "1000      ann    10.0       0.0      0B    10.0M  2.000 ms     0.50 s",
            "1001      -     300.0       0.0      0B       0B  2.000 ms     0.50 s",
            "(others)  -       4.0       0.0      0B       0B  2.000 ms     0.50 s",
            "",
            "user  file  export  client  operation  sort: load  quit",
        ];
        assert_eq!(screen(&users(), 80, 7), expected);
    }

    #[test]
    fn keys_sort_at_once_and_switch_the_grouping() {
        let mut view = users();
        view.press('s');
        let shown = screen(&view, 80, 7);
        assert!(
            shown[2].starts_with("1001") && shown[6].contains("sort: OPS/S"),
            "{shown:#?}"
        );
        "<<x".chars().for_each(|key| view.press(key));
        assert_eq!(view.order, Order::Throttled);

        view.press('f');
        let shown = screen(&view, 80, 7);
        assert!(shown[0] == "Counting..." && shown[1].ends_with("PATH") && shown[2].is_empty());
        assert_eq!((view.by, view.order), (Grouping::File, Order::Throttled));
        view.press('o');
        assert_eq!((view.by, view.order), (Grouping::Operation, Order::Load));
    }

    #[test]
    fn a_narrow_screen_keeps_the_end_of_a_path_and_the_figure_that_is_sorted_by() {
        let mut view = files();
        "ss".chars().for_each(|key| view.press(key));
        let shown = screen(&view, 42, 6);
        assert_eq!(shown[1], "OPS/S  ERRORS/S  PATH");
        assert!(
            shown[2].contains("  …") && shown[2].ends_with("/report.txt"),
            "{shown:#?}"
        );
        assert_eq!(shown[3], "  1.0       0.0  (inode 6 in /srv)");
    }

    #[test]
    fn a_screen_of_any_size_can_be_drawn() {
        for view in [users(), files()] {
            for (width, height) in [(0, 0), (1, 1), (2, 5), (9, 2), (30, 3), (500, 4)] {
                assert_eq!(screen(&view, width, height).len(), usize::from(height));
            }
        }
    }
}
