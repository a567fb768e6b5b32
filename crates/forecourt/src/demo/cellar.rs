//! The demo's stand-in for a slow outside API.

use std::time::Duration;

const WALK: Duration = Duration::from_secs(3);

/// The cellar's answer for the dish in the query string, after three seconds.
pub fn recommend(target: &str) -> &'static str {
    std::thread::sleep(WALK);
    match target.split_once("for=").map(|(_, dish)| dish) {
        Some("bread") => "a brown ale, from the second shelf.",
        Some("soup") => "a dry sherry, and a spoonful of it in the pot.",
        Some("lemons") => "mint tea. Nothing down here stands up to them.",
        _ => "water goes with everything.",
    }
}
