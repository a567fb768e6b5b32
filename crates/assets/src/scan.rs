//! Scans a page once, and records the tags that load assets or affect their loading, with their positions.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use lol_html::html_content::{Comment, Element};
use lol_html::{
    HandlerResult, HtmlRewriter, MemorySettings, Settings, doc_comments, doctype, element, end_tag,
};

const MAX_TAGS: usize = 4096;
const MAX_ATTRIBUTES: usize = 64;
/// The parser's memory limit, which is mostly for its stack of open elements.
const PARSER_MEMORY: usize = 1 << 20;

const NOTED: [&str; 9] = ["audio", "base", "iframe", "img", "link", "meta", "script", "source", "video"];
/// The elements that can be in the head. Any other element begins the body.
const OF_HEAD: [&str; 10] =
    ["base", "head", "html", "link", "meta", "noscript", "script", "style", "template", "title"];
/// The content of these elements is inert, or follows rules of its own.
const SKIPPED: [&str; 4] = ["esi:remove", "math", "svg", "template"];

/// What a scan found in one page.
#[derive(Default)]
pub struct PageScan {
    pub tags: Vec<HtmlTag>,
    pub is_document: bool,
    /// Where `</body>` starts.
    pub body_end: Option<usize>,
    /// A `<style>` names a font, which is then loaded from the page's own host.
    pub has_inline_font: bool,
    /// The head has ESI markup, whose fragment may bring a `<base>`.
    has_esi_in_head: bool,
    is_in_body: bool,
    /// Where each open element that is skipped starts, the outermost first.
    skipping: Vec<usize>,
}

/// One recorded tag.
pub struct HtmlTag {
    /// The name in lower case, or [`HtmlTag::UNSEEN`].
    pub name: String,
    /// Where the tag is in the page. For a script, this includes its text and its end tag.
    pub span: Range<usize>,
    pub is_in_head: bool,
    attributes: Vec<Attribute>,
}

pub struct Attribute {
    name: String,
    /// The value as written, with any character references.
    pub value: String,
    pub start: usize,
}

type SharedScan = Rc<RefCell<PageScan>>;
/// Called with the position of the end tag that closes an element, and whether that is the element's own.
type OnEndTag = Box<dyn Fn(&mut PageScan, Range<usize>, bool)>;

impl PageScan {
    /// Scans a page. The error says why it could not be parsed.
    pub fn of(html: &str) -> Result<Self, String> {
        let shared = SharedScan::default();
        let settings = Settings::new()
            .with_enable_esi_tags(true)
            .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(PARSER_MEMORY))
            .append_element_content_handler(element!("*", |element| note_element(&shared, html, element)))
            .append_document_content_handler(doc_comments!(|comment| shared
                .borrow_mut()
                .note_comment(html, comment)))
            .append_document_content_handler(doctype!(|_| {
                shared.borrow_mut().is_document = true;
                Ok(())
            }));
        let mut parser = HtmlRewriter::new(settings, |_: &[u8]| {});
        parser
            .write(html.as_bytes())
            .and_then(|()| parser.end())
            .map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())?;
        Ok(Self { has_inline_font: html.contains("@font-face"), ..shared.take() })
    }

    /// Whether the page's base URL is certain. It is not if a fragment may change it, or if this is only the
    /// start of a page.
    pub fn shows_base(&self) -> bool {
        !self.has_esi_in_head && self.body_end.is_some()
    }

    fn note_comment(&mut self, html: &str, comment: &Comment) -> HandlerResult {
        let start = comment.source_location().bytes().start;
        let is_esi = html[start..].starts_with("<!--esi");
        self.has_esi_in_head |= is_esi && !self.is_in_body;
        if is_esi { self.note_unseen(start) } else { Ok(()) }
    }

    fn note_unseen(&mut self, start: usize) -> HandlerResult {
        let start = self.skipping.first().copied().unwrap_or(start);
        self.note(HtmlTag::UNSEEN.into(), start..start, Vec::new())
    }

    fn note(&mut self, name: String, span: Range<usize>, attributes: Vec<Attribute>) -> HandlerResult {
        if self.tags.len() == MAX_TAGS {
            return Err(format!("it has more than {MAX_TAGS} assets").into());
        }
        self.tags.push(HtmlTag { name, span, is_in_head: !self.is_in_body, attributes });
        Ok(())
    }
}

fn note_element(shared: &SharedScan, html: &str, element: &mut Element) -> HandlerResult {
    let (name, span, mut scan) = (element.tag_name(), element.source_location().bytes(), shared.borrow_mut());
    let (is_esi, is_skipping) = (name.starts_with("esi:"), !scan.skipping.is_empty());
    scan.is_document |= matches!(&*name, "html" | "head");
    scan.is_in_body |= !is_skipping && !is_esi && !OF_HEAD.contains(&&*name);
    scan.has_esi_in_head |= is_esi && !scan.is_in_body;
    let has_handler = name != "body" && ["onload", "onerror"].iter().any(|name| element.has_attribute(name));
    let holds_markup = html[span.start + 1..span.end].contains('<');
    if is_esi || has_handler || (name == "script" && (is_skipping || holds_markup)) {
        scan.note_unseen(span.start)?;
    }
    let mut when_closed = |action: OnEndTag| {
        let (shared, name) = (shared.clone(), name.clone());
        element.on_end_tag(end_tag!(move |end| {
            action(&mut shared.borrow_mut(), end.source_location().bytes(), end.name() == name);
            Ok(())
        }))
    };
    if SKIPPED.contains(&&*name) {
        // This fails for a self-closing element, which has no content to skip.
        if when_closed(Box::new(|scan, _, _| _ = scan.skipping.pop())).is_ok() {
            scan.skipping.push(span.start);
        }
    } else if name == "body" && !is_skipping {
        when_closed(Box::new(|scan, end, is_own| scan.body_end = is_own.then_some(end.start)))?;
    } else if NOTED.contains(&&*name) && !is_skipping && !holds_markup {
        let index = scan.tags.len();
        if name == "script" {
            when_closed(Box::new(move |scan, end, _| scan.tags[index].span.end = end.end))?;
        }
        scan.note(name, span, attributes_of(element)?)?;
    }
    Ok(())
}

fn attributes_of(element: &Element) -> Result<Vec<Attribute>, String> {
    if element.attributes().len() > MAX_ATTRIBUTES {
        return Err(format!("a tag has more than {MAX_ATTRIBUTES} attributes"));
    }
    let read = element.attributes().iter().map(|attribute| Attribute {
        name: attribute.name(),
        value: attribute.value(),
        start: attribute.value_source_location().map_or(0, |span| span.bytes().start),
    });
    Ok(read
        .filter(|attribute| !attribute.name.starts_with("data-") || attribute.name == "data-keep")
        .collect())
}

impl HtmlTag {
    /// The name of a placeholder for code that may run here but that we cannot see or must not touch: ESI
    /// markup, or an event handler.
    pub const UNSEEN: &str = "";

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// An attribute's trimmed value, which is empty if there is no such attribute.
    pub fn get(&self, name: &str) -> &str {
        self.attribute(name).map_or("", |attribute| attribute.value.trim_ascii())
    }

    /// Whether an attribute has this value, in any case.
    pub fn equals(&self, name: &str, value: &str) -> bool {
        self.get(name).eq_ignore_ascii_case(value)
    }

    /// Whether this is a `<link>` whose `rel` includes this relation.
    pub fn is_link(&self, relation: &str) -> bool {
        self.name == "link"
            && self.get("rel").split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(relation))
    }

    /// Whether this is a `<meta>` that states a Content Security Policy.
    pub fn is_policy(&self) -> bool {
        self.name == "meta" && self.equals("http-equiv", "content-security-policy")
    }

    pub fn is_module(&self) -> bool {
        self.name == "script" && self.equals("type", "module")
    }

    /// Whether this is a script that is not a module. A `<script>` of any other type holds data.
    pub fn is_classic_script(&self) -> bool {
        let kind = self.get("type").to_ascii_lowercase();
        self.name == "script"
            && (kind.is_empty()
                || ["javascript", "ecmascript", "jscript"].iter().any(|word| kind.ends_with(word)))
    }

    /// Where a further attribute can go.
    pub fn after_name(&self) -> Range<usize> {
        let at = self.span.start + 1 + self.name.len();
        at..at
    }
}
