//! A table of plain text, which each format escapes in its own way.

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tone {
    #[default]
    Plain,
    Good,
    Bad,
    Unsure,
}

impl Tone {
    /// Its class in the style sheet.
    pub fn class(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Good => Some("good"),
            Self::Bad => Some("bad"),
            Self::Unsure => Some("unsure"),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Cell {
    pub text: String,
    /// Secondary text, such as an interval.
    pub aside: String,
    pub tone: Tone,
}

impl Cell {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn aside(mut self, aside: impl Into<String>) -> Self {
        self.aside = aside.into();
        self
    }

    pub fn tone(mut self, tone: Tone) -> Self {
        self.tone = tone;
        self
    }
}

impl<T: Into<String>> From<Option<T>> for Cell {
    fn from(text: Option<T>) -> Self {
        text.map(Self::new).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    /// Names, which stay on one line.
    Name,
    /// Sentences, which wrap.
    Prose,
    /// Figures, which are aligned to the right.
    Figure,
}

pub(super) struct Table {
    pub columns: Vec<(String, Column)>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// Leaves out the columns in which every cell is empty.
    pub fn new<'a>(
        columns: impl IntoIterator<Item = (&'a str, Column)>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let mut columns: Vec<_> = columns.into_iter().map(|(t, c)| (t.into(), c)).collect();
        let mut rows: Vec<_> = rows.into_iter().collect();
        for index in (0..columns.len()).rev() {
            let mut cells = rows.iter().map(|row| &row[index]);
            if cells.all(|cell| cell.text.is_empty() && cell.aside.is_empty()) {
                columns.remove(index);
                rows.iter_mut().for_each(|row| drop(row.remove(index)));
            }
        }
        Self { columns, rows }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
