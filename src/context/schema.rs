//! Validates a JSON value against a JSON Schema, for `--schema`.
//!
//! Supports the keywords of drafts 4 to 2020-12 that need no external document. `Schema::new` rejects
//! `UNSUPPORTED_KEYWORDS`, so a value never passes without validation.

use std::collections::HashMap;

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use serde_json::{Map, Value};

use super::text;

const UNSUPPORTED_KEYWORDS: [&str; 4] = ["unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"];
const SUBSCHEMA_KEYWORDS: [&str; 13] = [
    "items",
    "prefixItems",
    "additionalItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
const SUBSCHEMA_MAP_KEYWORDS: [&str; 6] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];
const TYPE_NAMES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
/// The maximum recursion depth and step count of a validation: `$ref` can be cyclic or expand exponentially.
const MAX_DEPTH: usize = 200;
const MAX_STEPS: usize = 2_000_000;

/// A JSON Schema whose references are resolvable and whose patterns are compiled.
pub struct Schema {
    root: Value,
    patterns: HashMap<String, RegexMatcher>,
}

/// The state of one validation pass.
struct Validator<'a> {
    schema: &'a Schema,
    depth: usize,
    step_count: usize,
    limit_exceeded: bool,
}

/// Error messages, each prefixed with a JSON path such as `$.items[2]`.
type Violations = Vec<String>;

impl Schema {
    /// Compiles the schema `root`. Returns an error message if `root` is invalid.
    pub fn new(root: Value) -> Result<Schema, String> {
        let mut patterns = HashMap::new();
        let mut references = Vec::new();
        let mut pending = vec![&root];
        while let Some(schema) = pending.pop() {
            let keywords = match schema {
                Value::Bool(_) => continue,
                Value::Object(keywords) => keywords,
                other => return Err(format!("`{}` is not a schema", text::truncate_line(&other.to_string(), 60))),
            };
            check_keywords(keywords, std::ptr::eq(schema, &root))?;
            let property_patterns =
                schema["patternProperties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            for pattern in property_patterns.chain(schema["pattern"].as_str()) {
                // JSON Schema uses JavaScript regular expression syntax, in which `\d` and `\w` match only ASCII
                // characters.
                let ascii = pattern.replace(r"\\", r"\x5c").replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]");
                let regex =
                    RegexMatcher::new(&ascii).map_err(|_| format!("the pattern `{pattern}` is not supported"))?;
                patterns.insert(pattern.to_owned(), regex);
            }
            if let Some(reference) = schema["$ref"].as_str().filter(|reference| !references.contains(reference)) {
                references.push(reference);
                let target = resolve_reference(&root, reference);
                pending.push(target.ok_or_else(|| format!("`$ref` names `{reference}`, which is not in this file"))?);
            }
            pending.extend(collect_subschemas(keywords));
        }
        Ok(Schema { root, patterns })
    }

    pub fn as_json(&self) -> &Value {
        &self.root
    }

    fn matches_pattern(&self, pattern: &str, text: &str) -> bool {
        self.patterns.get(pattern).is_some_and(|regex| regex.is_match(text.as_bytes()) == Ok(true))
    }

    /// Returns the schema violations in `value`; empty if `value` is valid.
    pub fn validate_instance(&self, value: &Value) -> Violations {
        let mut validator = Validator { schema: self, depth: 0, step_count: 0, limit_exceeded: false };
        let violations = validator.validate_value(&self.root, value, "$");
        if validator.limit_exceeded {
            return vec![format!("$: validation exceeded the limit of {MAX_DEPTH} levels or {MAX_STEPS} steps")];
        }
        violations
    }
}

fn check_keywords(keywords: &Map<String, Value>, is_root: bool) -> Result<(), String> {
    for (keyword, value) in keywords {
        let is_type = |name: &Value| name.as_str().is_some_and(|name| TYPE_NAMES.contains(&name));
        let is_well_formed = match keyword.as_str() {
            "$id" if !is_root => return Err("`$id` is only supported at the top".into()),
            _ if UNSUPPORTED_KEYWORDS.contains(&keyword.as_str()) => {
                return Err(format!("`{keyword}` is not supported"));
            }
            "type" => as_value_slice(value).iter().all(is_type),
            "required" | "enum" | "allOf" | "anyOf" | "oneOf" | "prefixItems" => value.is_array(),
            "pattern" | "$ref" => value.is_string(),
            "minimum" | "maximum" | "multipleOf" | "minLength" | "maxLength" | "minItems" | "maxItems" => {
                value.is_number()
            }
            _ => value.is_object() || !SUBSCHEMA_MAP_KEYWORDS.contains(&keyword.as_str()),
        };
        if !is_well_formed {
            return Err(format!("`{keyword}` cannot be {}", text::truncate_line(&value.to_string(), 60)));
        }
    }
    Ok(())
}

fn collect_subschemas(keywords: &Map<String, Value>) -> Vec<&Value> {
    let mut subschemas: Vec<_> =
        SUBSCHEMA_KEYWORDS.iter().filter_map(|name| keywords.get(*name)).flat_map(as_value_slice).collect();
    for (name, schemas_by_name) in
        SUBSCHEMA_MAP_KEYWORDS.iter().filter_map(|name| Some((name, keywords.get(*name)?.as_object()?)))
    {
        subschemas.extend(schemas_by_name.values().filter(|schema| !(*name == "dependencies" && schema.is_array())));
    }
    subschemas
}

fn as_value_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn resolve_reference<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap_or_default() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    }
}

/// Compares `a` and `b` by JSON Schema equality: 1 equals 1.0, and key order is ignored.
fn is_json_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64()),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_json_equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_json_equal(a, b)))
        }
        _ => a == b,
    }
}

/// Checks `size` against the keywords `min<suffix>` and `max<suffix>`.
fn check_size_constraints(schema: &Value, suffix: &str, size: usize) -> Option<String> {
    let bound = |prefix: &str| schema[format!("{prefix}{suffix}")].as_f64();
    match (bound("min"), bound("max")) {
        (Some(minimum), _) if (size as f64) < minimum => Some(format!("min{suffix} is {minimum}, and this has {size}")),
        (_, Some(maximum)) if size as f64 > maximum => Some(format!("max{suffix} is {maximum}, and this has {size}")),
        _ => None,
    }
}

fn check_numeric_constraints(schema: &Value, number: f64) -> Option<String> {
    let violates = |keyword: &str, limit: f64| match keyword {
        // In draft 4, `exclusiveMinimum` and `exclusiveMaximum` are boolean flags.
        "minimum" => number < limit || (number == limit && schema["exclusiveMinimum"] == true),
        "maximum" => number > limit || (number == limit && schema["exclusiveMaximum"] == true),
        "exclusiveMinimum" => number <= limit,
        "exclusiveMaximum" => number >= limit,
        _ => {
            let quotient = number / limit;
            !quotient.is_finite() || (quotient - quotient.round()).abs() > 4.0 * f64::EPSILON * quotient.abs()
        }
    };
    let mut keywords = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"].into_iter();
    let violated_keyword =
        keywords.find(|keyword| schema[keyword].as_f64().is_some_and(|limit| violates(keyword, limit)))?;
    Some(format!("{violated_keyword} is {}, and this is {number}", schema[violated_keyword]))
}

impl Validator<'_> {
    fn is_valid(&mut self, schema: &Value, value: &Value) -> bool {
        self.validate_value(schema, value, "").is_empty()
    }

    fn validate_value(&mut self, schema: &Value, value: &Value, json_path: &str) -> Violations {
        self.step_count += 1;
        self.limit_exceeded |= self.depth > MAX_DEPTH || self.step_count > MAX_STEPS;
        if *schema == false || self.limit_exceeded {
            return vec![format!("{json_path}: is not allowed")];
        }
        self.depth += 1;
        let scalar_violation = self.check_constraints(schema, value);
        let mut violations: Violations =
            scalar_violation.iter().map(|violation| format!("{json_path}: {violation}")).collect();
        violations.extend(self.validate_combinators(schema, value, json_path));
        match value {
            Value::Array(items) => violations.extend(self.validate_items(schema, items, json_path)),
            Value::Object(fields) => violations.extend(self.validate_properties(schema, value, fields, json_path)),
            _ => {}
        }
        self.depth -= 1;
        violations
    }

    /// Returns the first constraint that `value` violates, without descending into its items or properties.
    fn check_constraints(&self, schema: &Value, value: &Value) -> Option<String> {
        if let Some(types) = schema.get("type")
            && !as_value_slice(types).iter().any(|name| has_type(value, name))
        {
            return Some(format!("must have the type {types}"));
        }
        if schema["enum"]
            .as_array()
            .is_some_and(|allowed_values| !allowed_values.iter().any(|allowed| is_json_equal(allowed, value)))
        {
            return Some(format!("must be one of {}", schema["enum"]));
        }
        if schema.get("const").is_some_and(|expected| !is_json_equal(expected, value)) {
            return Some(format!("must be {}", schema["const"]));
        }
        match value {
            Value::Number(number) => check_numeric_constraints(schema, number.as_f64()?),
            Value::String(string) => match schema["pattern"].as_str() {
                Some(pattern) if !self.schema.matches_pattern(pattern, string) => Some(format!("must match {pattern}")),
                _ => check_size_constraints(schema, "Length", string.chars().count()),
            },
            Value::Array(items) => {
                let is_duplicate =
                    |(index, item): (usize, &Value)| items[..index].iter().any(|earlier| is_json_equal(earlier, item));
                if schema["uniqueItems"] == true && items.iter().enumerate().any(is_duplicate) {
                    return Some("has the same item twice".into());
                }
                check_size_constraints(schema, "Items", items.len())
            }
            Value::Object(fields) => check_size_constraints(schema, "Properties", fields.len()),
            _ => None,
        }
    }

    fn validate_combinators(&mut self, schema: &Value, value: &Value, json_path: &str) -> Violations {
        let mut violations = Vec::new();
        let target = schema["$ref"].as_str().and_then(|reference| resolve_reference(&self.schema.root, reference));
        let mut required_schemas: Vec<_> = schema["allOf"].as_array().into_iter().flatten().chain(target).collect();
        if let Some(condition) = schema.get("if") {
            required_schemas.extend(schema.get(if self.is_valid(condition, value) { "then" } else { "else" }));
        }
        for subschema in required_schemas {
            violations.extend(self.validate_value(subschema, value, json_path));
        }
        for keyword in ["anyOf", "oneOf"] {
            let Some(options) = schema[keyword].as_array() else { continue };
            let match_count = options.iter().filter(|option| self.is_valid(option, value)).count();
            if match_count == 0 || (keyword == "oneOf" && match_count > 1) {
                violations.push(format!("{json_path}: fits {match_count} of the schemas in {keyword}"));
            }
        }
        if schema.get("not").is_some_and(|forbidden| self.is_valid(forbidden, value)) {
            violations.push(format!("{json_path}: must not fit {}", schema["not"]));
        }
        violations
    }

    fn validate_items(&mut self, schema: &Value, items: &[Value], json_path: &str) -> Violations {
        // Drafts before 2020-12 use an array under `items` instead of `prefixItems`.
        let (prefix_schemas, additional_schema) = match schema["items"].as_array() {
            Some(prefix_schemas) => (Some(prefix_schemas), schema.get("additionalItems")),
            None => (schema["prefixItems"].as_array(), schema.get("items")),
        };
        let mut violations = Vec::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(item_schema) =
                prefix_schemas.and_then(|prefix_schemas| prefix_schemas.get(index)).or(additional_schema)
            {
                violations.extend(self.validate_value(item_schema, item, &format!("{json_path}[{index}]")));
            }
        }
        if let Some(expected) = schema.get("contains") {
            let match_count = items.iter().filter(|item| self.is_valid(expected, item)).count();
            if match_count == 0 && schema.get("minContains").is_none() {
                violations.push(format!("{json_path}: no item fits {expected}"));
            }
            violations.extend(
                check_size_constraints(schema, "Contains", match_count)
                    .map(|violation| format!("{json_path}: {violation}")),
            );
        }
        violations
    }

    fn validate_properties(
        &mut self,
        schema: &Value,
        value: &Value,
        fields: &Map<String, Value>,
        json_path: &str,
    ) -> Violations {
        let mut violations = Vec::new();
        let mut required: Vec<_> = schema["required"].as_array().into_iter().flatten().collect();
        for (name, field) in fields {
            let pattern_schemas = schema["patternProperties"].as_object().into_iter().flatten();
            let pattern_schemas = pattern_schemas.filter(|(pattern, _)| self.schema.matches_pattern(pattern, name));
            let mut field_schemas: Vec<_> =
                pattern_schemas.map(|(_, field_schema)| field_schema).chain(schema["properties"].get(name)).collect();
            if field_schemas.is_empty() {
                field_schemas.extend(schema.get("additionalProperties"));
            }
            for field_schema in field_schemas {
                violations.extend(self.validate_value(field_schema, field, &format!("{json_path}.{name}")));
            }
            if let Some(name_schema) = schema.get("propertyNames") {
                violations.extend(self.validate_value(
                    name_schema,
                    &name.as_str().into(),
                    &format!("the name of {json_path}.{name}"),
                ));
            }
            for keyword in ["dependentRequired", "dependentSchemas", "dependencies"] {
                match schema[keyword].get(name) {
                    Some(Value::Array(names)) => required.extend(names),
                    Some(dependent) if keyword != "dependentRequired" => {
                        violations.extend(self.validate_value(dependent, value, json_path))
                    }
                    _ => {}
                }
            }
        }
        for name in required.into_iter().filter_map(Value::as_str).filter(|name| !fields.contains_key(*name)) {
            violations.push(format!("{json_path}.{name}: is missing"));
        }
        violations
    }
}
