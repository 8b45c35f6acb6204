//! HTML start tags, and detection of the page region and code language from a tag.

/// A start tag.
#[derive(Default)]
pub struct Tag {
    pub name: String,
    pub attributes: Vec<(String, String)>,
}

impl Tag {
    pub fn get_attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The page region to which a text node belongs.
#[derive(Clone, Copy, PartialEq)]
pub enum PageRegion {
    Body,
    Main,
    Navigation,
}

/// Returns the region that `tag` starts, or `outer` if `tag` starts no region.
pub fn classify_region(tag: &Tag, outer: PageRegion) -> PageRegion {
    match (tag.name.as_str(), tag.get_attribute("role")) {
        ("main", _) | (_, Some("main")) => PageRegion::Main,
        ("nav", _) | (_, Some("navigation")) => PageRegion::Navigation,
        ("footer", _) if outer == PageRegion::Body => PageRegion::Navigation,
        _ => outer,
    }
}

/// Returns the code language from the `class` attribute that syntax highlighters set on a code block or its ancestor.
pub fn detect_code_language(tag: &Tag) -> Option<&str> {
    let mut classes = tag.get_attribute("class")?.split_whitespace();
    let language = classes.find_map(|class| class.strip_prefix("language-").or(class.strip_prefix("highlight-")))?;
    Some(language).filter(|language| !["default", "none"].contains(language))
}
