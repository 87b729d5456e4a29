//! A rule for a product, category or service that does not exist never runs.

use squelch_records::LogSource;
use squelch_rules::{Diagnostic, Fault};

use super::{Subject, slip_for};

pub(super) fn check(subject: &Subject) -> Vec<Diagnostic> {
    let (wanted, all) = (&subject.rule.logsource, &subject.catalog.logsources);
    let is_product_known = all.iter().any(|source| source.product.is_some() && source.product == wanted.product);
    let finding =
        |(key, name): (&str, &str)| {
            let fits = |source: &&LogSource| {
                key == "product" || !is_product_known || source.product.is_none() || source.product == wanted.product
            };
            let attributes = all.iter().filter(fits).flat_map(LogSource::attributes);
            let known: Vec<_> = attributes.filter(|(other, _)| *other == key).map(|(_, name)| name).collect();
            if known.contains(&name) {
                return None;
            }
            // Nothing is known of other products, so only a slip counts against their rules.
            let meant =
                slip_for(name, known.iter().copied(), if name.len() > 10 { 2 } else { 1 }).filter(|_| name.len() > 4);
            let nearest = meant.or(squelch_rules::nearest(name, known).filter(|_| is_product_known));
            let hint = match nearest {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None if is_product_known => "if it exists, add it under [[lint.sources]] in squelch.toml".into(),
                None => return None,
            };
            let from_key = subject.locate("logsource:", &subject.rule.span).start..subject.rule.span.end;
            let owner = wanted.product.as_ref().filter(|_| is_product_known).map(|product| format!(" of {product}"));
            let message = format!("`{name}` is not a known {key}{}", owner.unwrap_or_default());
            Some(subject.finding(
                meant.is_some(),
                Fault::new("unknown-source", &subject.locate(name, &from_key), message, hint),
            ))
        };
    wanted.attributes().filter_map(finding).collect()
}
