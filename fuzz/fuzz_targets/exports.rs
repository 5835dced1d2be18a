//! Exports files: any text is refused or understood, and what is understood reads back the same.
#![no_main]

use std::path::Path;

use nfs4_export::policy::ExportsFile;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let parse = |text| ExportsFile::parse(Path::new("exports"), text);
    match parse(text) {
        Ok(table) => {
            let shown = table.to_string();
            assert_eq!(parse(shown.as_bytes()).unwrap().to_string(), shown);
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
