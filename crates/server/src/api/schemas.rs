//! The alert record in OpenAPI's terms. Intake reads the record's text itself, so no handler has this type.

use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{AnyOfBuilder, ArrayBuilder, ObjectBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

pub struct Alert;

impl ToSchema for Alert {}

impl PartialSchema for Alert {
    fn schema() -> RefOr<Schema> {
        let text = || ObjectBuilder::new().schema_type(Type::String);
        let one_of = |names: &[&str]| text().enum_values(Some(names.iter().copied()));
        let one_or_more = || AnyOfBuilder::new().item(text()).item(ArrayBuilder::new().items(text()));
        let entities = squelch_records::Entities::KINDS
            .iter()
            .fold(ObjectBuilder::new(), |all, kind| all.property(*kind, one_or_more()));
        ["id", "time", "rule", "title", "author", "case", "analyst", "note"]
            .into_iter()
            .fold(ObjectBuilder::new(), |alert, name| alert.property(name, text()))
            .property("severity", one_of(&squelch_records::Severity::ALL.map(squelch_records::Severity::name)))
            .property("entities", entities)
            .property("event", ObjectBuilder::new())
            .property("events", ArrayBuilder::new().items(ObjectBuilder::new()))
            .property("label", one_of(&["true_positive", "false_positive", "benign"]))
            .property("labelled_by", one_of(&["person", "agent", "precedent", "automation"]))
            .required("rule")
            .into()
    }
}
