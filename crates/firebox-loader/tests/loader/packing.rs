use std::collections::BTreeSet;
use std::ops::Range;

use firebox_loader::rand::rngs::SmallRng;
use firebox_loader::rand::{RngExt, SeedableRng};
use firebox_loader::{BoxError, Builder, Documents, Loader, PackedRow, Shard, Sharding, State};

use crate::{all, sorted, uneven_lengths};

type Row = PackedRow<usize>;

/// Token `t` of document `d` is `1000 * d + t + 1`, so each is unique, and none is the padding.
fn documents(lengths: &[usize]) -> Vec<Vec<usize>> {
    let tokens = |(document, &length)| (1..=length).map(|t| 1000 * document + t).collect();
    lengths.iter().enumerate().map(tokens).collect()
}

fn packed(lengths: &[usize], row_len: usize) -> Builder<Row> {
    Loader::packed(documents(lengths), row_len)
}

fn rows(builder: Builder<Row>, epoch: usize) -> Vec<Row> {
    all(builder.build().unwrap().epoch(epoch)).concat()
}

fn tokens(rows: &[Row]) -> Vec<usize> {
    let tokens = rows.iter().flat_map(Row::tokens).copied();
    tokens.filter(|&token| token != 0).collect()
}

#[test]
fn a_row_knows_its_boundaries_positions_and_targets() {
    let [first, last] = &rows(packed(&[2, 0, 4, 1], 5), 0)[..] else {
        panic!("expected two rows");
    };
    assert_eq!(first.tokens(), [1, 2, 2001, 2002, 2003]);
    assert_eq!(first.boundaries(), [0, 2, 5]);
    assert_eq!(first.positions(), [0, 1, 0, 1, 2]);
    assert_eq!(first.segment_ids(), [0, 0, 1, 1, 1]);
    assert_eq!(
        first.targets(),
        [Some(2), None, Some(2002), Some(2003), Some(2004)]
    );

    assert_eq!(last.tokens(), [2004, 3001, 0, 0, 0]);
    assert_eq!(last.boundaries(), [0, 1, 2]);
    assert_eq!(last.positions(), [0, 0, 0, 1, 2]);
    assert_eq!(last.segment_ids(), [0, 1, 2, 2, 2]);
    assert_eq!(last.targets(), [None; 5]);
    let parts = last
        .segments()
        .iter()
        .map(|part| (part.document, part.tokens.clone()));
    assert_eq!(Vec::from_iter(parts), [(2, 3..4), (3, 0..1)]);
}

#[test]
fn for_random_documents_and_ranks_every_token_comes_once_and_is_predicted_once() {
    let orders: [fn(Builder<Row>) -> Builder<Row>; 3] = [
        |rows| rows,
        |rows| rows.shuffle(3),
        |rows| rows.shuffle_blocks(3, 4, 2),
    ];
    let mut rng = SmallRng::seed_from_u64(1);
    for trial in 0..150 {
        let lengths = Vec::from_iter((0..rng.random_range(0..20)).map(|_| rng.random_range(0..30)));
        let (row_len, world) = (rng.random_range(1..24), rng.random_range(1..4));
        let rank = |rank| {
            let builder = orders[trial % 3](packed(&lengths, row_len)).batch_size(3);
            let builder = builder.shard(Shard::new(rank, world).unwrap());
            rows(builder.sharding(Sharding::ExactlyOnce), trial)
        };
        let rows = Vec::from_iter((0..world).flat_map(rank));
        let documents = documents(&lengths);
        assert_eq!(rows.len(), lengths.iter().sum::<usize>().div_ceil(row_len));
        assert_eq!(sorted(tokens(&rows)), documents.concat());
        for row in &rows {
            assert_eq!(row.tokens().len(), row_len);
            for (part, bounds) in row.segments().iter().zip(row.boundaries().windows(2)) {
                let expected = &documents[part.document][part.tokens.clone()];
                assert_eq!(&row.tokens()[bounds[0]..bounds[1]], expected);
            }
            for (&token, target) in row.tokens().iter().zip(row.targets()) {
                let has_next = token != 0 && token % 1000 < lengths[token / 1000];
                assert_eq!(target, has_next.then_some(token + 1));
            }
        }
    }
}

#[test]
fn a_shuffle_gives_documents_new_neighbours_and_mixes_the_rows_of_a_long_one() {
    let shuffled = |epoch| rows(packed(&[4; 40], 8).shuffle(1), epoch);
    let pair = |row: Row| row.tokens().to_vec();
    let pairs = BTreeSet::from_iter((0..2).flat_map(shuffled).map(pair));
    assert!(pairs.len() > 35, "{}", pairs.len());
    assert!(!tokens(&rows(packed(&[900], 8).shuffle(1), 0)).is_sorted());
    assert!(tokens(&rows(packed(&uneven_lengths(30), 8), 1)).is_sorted());
}

fn stopped(builder: Builder<Row>, steps: usize) -> State {
    let mut batches = builder.build().unwrap().epoch(1);
    all(batches.by_ref().take(steps));
    batches.state()
}

fn shuffled(documents: usize) -> Builder<Row> {
    packed(&uneven_lengths(documents), 16)
        .shuffle(5)
        .batch_size(4)
}

#[test]
fn packed_rows_resume_at_every_step_on_more_ranks_and_on_more_documents() {
    let unbroken = all(shuffled(24).build().unwrap().epoch(1));
    for steps in 1..unbroken.len() {
        let state = stopped(shuffled(24), steps);
        let rank = |rank| {
            let builder = shuffled(24)
                .batch_size(2)
                .shard(Shard::new(rank, 2).unwrap());
            let loader = builder.sharding(Sharding::ExactlyOnce).build().unwrap();
            loader
                .resume(&state)
                .unwrap()
                .next()
                .into_iter()
                .flatten()
                .flatten()
        };
        assert_eq!(Vec::from_iter((0..2).flat_map(rank)), unbroken[steps]);

        let grown = shuffled(30).resume_on_grown_data(true).build().unwrap();
        let mut rest = grown.resume(&state).unwrap();
        assert_eq!(all(rest.by_ref()), unbroken[steps..]);
        let next = all(grown.resume(&rest.state()).unwrap()).concat();
        assert_eq!(next, rows(shuffled(30), 2));
    }
}

#[test]
fn a_state_of_other_documents_or_rows_is_refused() {
    let state = stopped(packed(&[5, 9], 4).shuffle(0), 1);
    for other in [
        packed(&[9, 5], 4).shuffle(0),
        packed(&[5, 9], 5).shuffle(0),
        packed(&[5, 9], 4),
        packed(&[5, 9, 1], 4).shuffle(0),
    ] {
        let error = other.build().unwrap().check(&state).unwrap_err();
        assert!(error.to_string().starts_with("cannot resume"), "{error}");
    }
}

/// Document 1 cannot be read, and document 2 is shorter than it says.
struct Damaged {
    length: usize,
}

impl Documents for Damaged {
    type Token = u8;

    fn count(&self) -> usize {
        3
    }

    fn length(&self, _: usize) -> usize {
        self.length
    }

    fn read(&self, document: usize, tokens: Range<usize>) -> Result<Vec<u8>, BoxError> {
        match document {
            0 => Ok(vec![7; tokens.len()]),
            1 => Err("torn file".into()),
            _ => Ok(vec![7]),
        }
    }
}

#[test]
fn a_document_that_fails_is_named() {
    let loader = Loader::packed(Damaged { length: 4 }, 4).build().unwrap();
    let errors = loader
        .epoch(0)
        .filter_map(|rows| Some(rows.err()?.to_string()));
    assert_eq!(
        Vec::from_iter(errors),
        [
            "could not read item 1: document 1: torn file",
            "could not read item 2: document 2: asked for 4 tokens and got 1"
        ]
    );
}

#[test]
fn settings_that_rows_cannot_have_are_refused() {
    let endless = Loader::packed(Damaged { length: usize::MAX }, 4).build();
    assert!(endless.unwrap_err().to_string().contains("overflow"));
    for (builder, expected) in [
        (packed(&[3], 0), "row_len`: expected at least 1"),
        (packed(&[3], usize::MAX), "row_len`: expected at most"),
        (packed(&[3], 2).weighted(0, [1.0], 1), "`packed`"),
        (packed(&[3], 2).shuffle_by_length(0, [3]), "`packed`"),
        (packed(&[3], 2).batches(|_| Vec::new()), "`packed`"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Saved states and reproduced runs depend on these values: they must never change.
#[test]
fn the_packed_order_and_its_state_are_pinned() {
    let builder = || packed(&[3, 9, 0, 1, 6, 4], 5).shuffle(42).batch_size(2);
    let row = |row: &Row| row.tokens().to_vec();
    let found = serde_json::json!({
        "rows": Vec::from_iter(rows(builder(), 1).iter().map(row)),
        "state": stopped(builder(), 1),
    });
    let pinned: serde_json::Value =
        serde_json::from_str(include_str!("../fixtures/packed.json")).unwrap();
    assert_eq!(found, pinned, "{found}");
}
