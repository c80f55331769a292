fn block(
    keys: Vec<String>,
    bytes: &[u8],
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
