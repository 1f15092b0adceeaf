//! The JSON of `report`, `compare` and `diff`.

use serde_json::Value;

pub fn row_names(answer: &Value) -> Vec<&str> {
    answer["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn row<'a>(answer: &'a Value, name: &str) -> &'a Value {
    let names = row_names(answer);
    let Some(index) = names.iter().position(|known| *known == name) else {
        panic!("no {name} in {names:#?}")
    };
    &answer["rows"][index]
}

/// Asserts a row's self time, with room for a loaded machine.
#[track_caller]
pub fn assert_self_ms(answer: &Value, name: &str, expected: f64) {
    crate::assert_near(name, row(answer, name)["self_ms"].as_f64().unwrap(), expected, 0.3);
}
