//! A module of the runtime uses only the modules below it.

use std::fs;
use std::path::Path;

use regex::Regex;

/// From the top down.
const LAYERS: &str = "testing api diagnostics bootstrap profile collective progress publish schedule protocol transport session settings memory placement job error";

/// The code of a file, or of all files in a folder, without comments and tests.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => {
            let other = Regex::new(r"//.*|#\[cfg\(test\)\]\nmod tests \{(?s:.*)").unwrap();
            other.replace_all(&fs::read_to_string(path).unwrap(), "").into()
        }
    }
}

/// What follows each `prefix::` in the code: one name, or the first of each path between braces.
fn names_after(prefix: &str, code: &str) -> Vec<String> {
    let (path, inner) = (
        Regex::new(&format!(r"(?-u:\b){prefix}::([[:word:]]+|\{{[^;]*)")).unwrap(),
        Regex::new(r"::(\{[^}]*\}|[[:word:]]+)").unwrap(),
    );
    let lists = path.captures_iter(code).map(|found| inner.replace_all(&found[1], "").into_owned());
    let names = |list: String| Vec::from_iter(list.split(['{', '}', ',']).map(|name| name.trim().to_owned()));
    lists.flat_map(names).filter(|name| !name.is_empty()).collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (layers, root) = (Vec::from_iter(LAYERS.split(' ')), code(&source.join("lib.rs")));
    let exports = Vec::from_iter(layers.iter().map(|layer| names_after(layer, &root)));
    let layer_of = |name: &str| {
        let layer = layers
            .iter()
            .zip(&exports)
            .position(|(layer, exports)| *layer == name || exports.iter().any(|export| export == name));
        layer.unwrap_or_else(|| panic!("`{name}` belongs to no layer"))
    };
    for path in fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module != "lib" {
            for name in names_after("crate", &code(&path)) {
                assert!(layer_of(&name) >= layer_of(module), "{module} uses {name}, which is above it");
            }
        }
    }
}
