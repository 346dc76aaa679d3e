pub fn render(_: &crate::history::History, _: &crate::summary::Summary) -> anyhow::Result<String> {
    Ok(String::new())
}
