//! Writes embeddings in the background, reopens the store, and gathers a batch.

use firebox_store::{Column, DType, Field, Store, WriteMode};

const WIDTH: usize = 384;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;

    let store = Store::builder()
        .write_mode(WriteMode::Background)
        .open(&folder)?;
    for id in 0..10_000 {
        let embedding = [id as f32; WIDTH];
        let field = Field::new(
            "embedding",
            DType::F32,
            &[WIDTH],
            bytemuck::cast_slice(&embedding),
        );
        store.put(format!("document/{id}"), &[field])?;
    }
    store.close()?;

    let store = Store::builder().read_only(true).open(&folder)?;
    let keys = ["document/7", "document/9999", "document/unknown"];
    let mut batch = vec![0.0f32; keys.len() * WIDTH];
    let column = Column::new(
        "embedding",
        DType::F32,
        &[WIDTH],
        bytemuck::cast_slice_mut(&mut batch),
    );
    let gathered = store.gather(&keys, &mut [column])?;

    println!(
        "{} records; rows {:?} are missing",
        store.len()?,
        gathered.missing
    );
    println!("the rows start with {} and {}", batch[0], batch[WIDTH]);
    Ok(())
}
