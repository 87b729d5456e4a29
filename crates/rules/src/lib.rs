//! Detection rules: parsed into one [`Condition`] tree with source spans, and edited in place.

mod adjust;
mod budget;
mod condition;
mod correlation;
mod cql;
mod diagnostic;
mod edit;
mod exclusion;
mod file;
mod load;
mod pattern;
mod query;
mod regex;
pub mod render;
mod rule;
pub mod sigma;
mod spl;
pub mod yaml;

pub use condition::{Clause, Comparison, Condition, Named, Opaque, Position, Role, Test, TimePart};
pub use correlation::{Correlation, CorrelationKind};
pub use diagnostic::{Diagnostic, Fault, Level, nearest, pasting_slip};
pub use exclusion::{Excluded, Exclusion, Matcher, Term};
pub use file::{RuleFile, Span, Splice};
pub use load::{CASES_SUFFIX, Context, RuleSet, is_rule_file};
pub use pattern::{Part, Pattern, fold, plainer_spelling, unpadded_hex};
pub use query::{Place, Query};
pub use regex::{Regex, from_pcre};
pub use rule::{Body, Filter, Language, Rule};
pub use spl::macros_folder;
