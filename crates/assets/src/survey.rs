//! One pass over a page, which notes the tags that matter and where they stand.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use lol_html::html_content::{Comment, Element};
use lol_html::{
    HandlerResult, HtmlRewriter, MemorySettings, Settings, doc_comments, doctype, element, end_tag,
};

const MAX_TAGS: usize = 4096;
const MAX_ATTRIBUTES: usize = 64;
/// Mostly for the stack of open elements.
const PARSER_MEMORY: usize = 1 << 20;

const NOTED: [&str; 9] = ["audio", "base", "iframe", "img", "link", "meta", "script", "source", "video"];
/// Any other element begins the body.
const OF_HEAD: [&str; 10] =
    ["base", "head", "html", "link", "meta", "noscript", "script", "style", "template", "title"];
/// What these hold is not used as it stands, or follows rules of its own.
const SKIPPED: [&str; 4] = ["esi:remove", "math", "svg", "template"];

#[derive(Default)]
pub struct Survey {
    pub tags: Vec<Tag>,
    pub is_document: bool,
    /// Where `</body>` starts.
    pub body_end: Option<usize>,
    /// A `<style>` names a font, which is then loaded from the page's own host.
    pub has_inline_font: bool,
    /// A fragment may bring a `<base>`.
    has_esi_in_head: bool,
    is_in_body: bool,
    /// Where each open element that is skipped starts, the outermost first.
    skipping: Vec<usize>,
}

pub struct Tag {
    /// [`Tag::UNSEEN`], or in lower case.
    pub name: String,
    /// A script's includes its text and its end tag.
    pub place: Range<usize>,
    pub is_in_head: bool,
    attributes: Vec<Attribute>,
}

pub struct Attribute {
    name: String,
    /// As it is spelled, with any character references.
    pub value: String,
    pub start: usize,
}

type Notes = Rc<RefCell<Survey>>;
/// It is told where the end tag stands, and whether that is the element's own.
type OnEndTag = Box<dyn Fn(&mut Survey, Range<usize>, bool)>;

impl Survey {
    pub fn of(html: &str) -> Result<Self, String> {
        let notes = Notes::default();
        let settings = Settings::new()
            .with_enable_esi_tags(true)
            .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(PARSER_MEMORY))
            .append_element_content_handler(element!("*", |element| note_element(&notes, html, element)))
            .append_document_content_handler(doc_comments!(|comment| notes
                .borrow_mut()
                .note_comment(html, comment)))
            .append_document_content_handler(doctype!(|_| {
                notes.borrow_mut().is_document = true;
                Ok(())
            }));
        let mut parser = HtmlRewriter::new(settings, |_: &[u8]| {});
        parser
            .write(html.as_bytes())
            .and_then(|()| parser.end())
            .map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())?;
        Ok(Self { has_inline_font: html.contains("@font-face"), ..notes.take() })
    }

    /// Not if a fragment may change it, or if this is only the first part of some page.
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
        self.note(Tag::UNSEEN.into(), start..start, Vec::new())
    }

    fn note(&mut self, name: String, place: Range<usize>, attributes: Vec<Attribute>) -> HandlerResult {
        if self.tags.len() == MAX_TAGS {
            return Err(format!("it has more than {MAX_TAGS} assets").into());
        }
        self.tags.push(Tag { name, place, is_in_head: !self.is_in_body, attributes });
        Ok(())
    }
}

fn note_element(notes: &Notes, html: &str, element: &mut Element) -> HandlerResult {
    let (name, place, mut survey) =
        (element.tag_name(), element.source_location().bytes(), notes.borrow_mut());
    let (is_esi, is_skipping) = (name.starts_with("esi:"), !survey.skipping.is_empty());
    survey.is_document |= matches!(&*name, "html" | "head");
    survey.is_in_body |= !is_skipping && !is_esi && !OF_HEAD.contains(&&*name);
    survey.has_esi_in_head |= is_esi && !survey.is_in_body;
    let has_handler = name != "body" && ["onload", "onerror"].iter().any(|name| element.has_attribute(name));
    let holds_markup = html[place.start + 1..place.end].contains('<');
    if is_esi || has_handler || (name == "script" && (is_skipping || holds_markup)) {
        survey.note_unseen(place.start)?;
    }
    let mut when_closed = |action: OnEndTag| {
        let (notes, name) = (notes.clone(), name.clone());
        element.on_end_tag(end_tag!(move |end| {
            action(&mut notes.borrow_mut(), end.source_location().bytes(), end.name() == name);
            Ok(())
        }))
    };
    if SKIPPED.contains(&&*name) {
        // It fails for one that closes itself.
        if when_closed(Box::new(|survey, _, _| _ = survey.skipping.pop())).is_ok() {
            survey.skipping.push(place.start);
        }
    } else if name == "body" && !is_skipping {
        when_closed(Box::new(|survey, end, is_own| survey.body_end = is_own.then_some(end.start)))?;
    } else if NOTED.contains(&&*name) && !is_skipping && !holds_markup {
        let index = survey.tags.len();
        if name == "script" {
            when_closed(Box::new(move |survey, end, _| survey.tags[index].place.end = end.end))?;
        }
        survey.note(name, place, attributes_of(element)?)?;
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
        start: attribute.value_source_location().map_or(0, |place| place.bytes().start),
    });
    Ok(read
        .filter(|attribute| !attribute.name.starts_with("data-") || attribute.name == "data-keep")
        .collect())
}

impl Tag {
    /// Stands for code that may run here, and that we cannot see or must not touch: ESI markup, or a handler.
    pub const UNSEEN: &str = "";

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// Trimmed, and empty if there is none.
    pub fn get(&self, name: &str) -> &str {
        self.attribute(name).map_or("", |attribute| attribute.value.trim_ascii())
    }

    pub fn says(&self, name: &str, value: &str) -> bool {
        self.get(name).eq_ignore_ascii_case(value)
    }

    pub fn is_link(&self, relation: &str) -> bool {
        self.name == "link"
            && self.get("rel").split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(relation))
    }

    pub fn is_policy(&self) -> bool {
        self.name == "meta" && self.says("http-equiv", "content-security-policy")
    }

    pub fn is_module(&self) -> bool {
        self.name == "script" && self.says("type", "module")
    }

    /// A script of any other type is data.
    pub fn is_classic_script(&self) -> bool {
        let kind = self.get("type").to_ascii_lowercase();
        self.name == "script"
            && (kind.is_empty()
                || ["javascript", "ecmascript", "jscript"].iter().any(|word| kind.ends_with(word)))
    }

    /// Where a further attribute can go.
    pub fn after_name(&self) -> Range<usize> {
        let at = self.place.start + 1 + self.name.len();
        at..at
    }
}
