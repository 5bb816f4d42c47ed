//! `chaos`.

use crate::process::{fails, figure, report};

#[test]
fn a_few_seeds_break_no_invariant() {
    let summary = report("chaos --seeds 12", &[]);
    assert_eq!(figure(&summary, "seeds"), 12.0);
    for checked in ["faults", "deliveries", "writes", "conflicts"] {
        assert!(figure(&summary, checked) > 0.0, "{summary}");
    }
}

#[test]
fn bad_arguments_are_refused_before_any_seed_runs() {
    fails("chaos --seeds 0", &[], 2, "--seeds");
    fails("chaos --seeds 5 --leaf-set 9", &[], 2, "leaf-set");
}
