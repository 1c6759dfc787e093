//! Third-party data that lies beside the checkout, in `../shared`, and is never copied into it.

use std::io::Write;
use std::path::{Path, PathBuf};

/// `None` if it is missing, after saying what is therefore `unchecked`. Under `.ci/run`, that fails the test.
pub fn shared(path: &str, unchecked: &str) -> Option<PathBuf> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared")
        .join(path);
    if file.exists() {
        return Some(file);
    }
    let message = format!("not checked: {unchecked}, for want of ../shared/{path}");
    assert!(
        std::env::var_os("GLOVEBOX_TEST_REQUIRE_SHARED").is_none(),
        "{message}"
    );
    // Not `eprintln!`, which the test harness would hide.
    writeln!(std::io::stderr(), "{message}").ok();
    None
}
