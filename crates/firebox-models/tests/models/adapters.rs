use firebox_adam::params::{Parameters, Role};
use firebox_lora::Adapters;

use crate::support::*;

#[test]
fn only_the_targets_get_adapters_which_alone_train_and_change_nothing_at_first() {
    let targets = ["q_proj", "layers.1.mlp.up_proj"];
    let model = Adapters::new(2, 4.0, targets).add_to(base().0).unwrap();
    let table = Parameters::of(&model);
    let trained_rows = table.iter().filter(|row| row.role() == Role::Trainable);
    let layers = ["0.self_attn.q_proj", "1.self_attn.q_proj", "1.mlp.up_proj"].into_iter();
    let expected =
        layers.flat_map(|it| ["a", "b"].map(|factor| format!("layers.{it}.weight.lora.{factor}")));
    assert_eq!(
        Vec::from_iter(trained_rows.map(|row| row.path())),
        Vec::from_iter(expected)
    );
    assert_same_logits(&logits(&model), &their_logits("base"));
    trained(model);
}

#[test]
fn a_target_that_matches_nothing_is_named_beside_the_paths_that_there_are() {
    for target in ["query", "proj", "embed_tokens", "mlp", ""] {
        let add = || Adapters::new(2, 4.0, ["q_proj", target]).add_to(base().0);
        assert_says(
            add(),
            &format!("the LoRA target {target:?} matches no linear layer"),
        );
        assert_says(
            add(),
            r#"has ["layers.*.self_attn.q_proj", "layers.*.self_attn.k_proj", "#,
        );
    }
}

#[test]
fn adapters_that_could_learn_nothing_are_refused() {
    let add = |rank, alpha, targets: &[&str]| {
        Adapters::new(rank, alpha, targets.to_vec()).add_to(base().0)
    };
    assert_says(add(0, 1.0, &["q_proj"]), "`rank`");
    assert_says(add(1, 0.0, &["q_proj"]), "`alpha`");
    assert_says(add(1, f64::NAN, &["q_proj"]), "`alpha`");
    assert_says(add(1, 1.0, &[]), "`targets`");
    let once = add(1, 1.0, &["q_proj"]).unwrap();
    assert_says(
        Adapters::new(1, 1.0, ["v_proj"]).add_to(once),
        "has an adapter already",
    );
}
