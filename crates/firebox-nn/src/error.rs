/// Why a loss could not be computed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A label that is no class and is not ignored.
    #[error(
        "row {row} has the label {label}, but there are {classes} classes, counted from 0; \
         the label -100 ignores a row"
    )]
    Label {
        /// Counted over all axes of the labels.
        row: usize,
        /// What stands there.
        label: i64,
        /// The number of logits in a row.
        classes: usize,
    },
}
