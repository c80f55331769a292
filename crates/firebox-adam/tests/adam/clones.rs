//! Copies of a layer keep its ids, and are not tied to it.

use burn::{
    module::Param,
    nn::{BatchNormConfig, LinearConfig},
    optim::GradientsParams,
    prelude::*,
};
use firebox_adam::{
    AdamW, Average,
    params::{Parameters, Role, separate_clones},
};

use crate::support::*;

type Weight = Param<Tensor<1>>;

fn weight(device: &Device) -> Weight {
    Param::from_tensor(patterned(0, [6], &device.clone().autodiff()))
}

fn stepped(model: Vec<Weight>, adam: &mut AdamW, by_id: bool) -> Vec<Weight> {
    let squares = model.iter().map(|weight| weight.val().square().sum());
    let grads = squares.reduce(|a, b| a + b).unwrap().backward();
    if by_id {
        let grads = GradientsParams::from_grads(grads, &model);
        return adam.step(0.1, model, grads).unwrap();
    }
    adam.step(0.1, model, grads).unwrap()
}

fn averaging() -> AdamW {
    (AdamW::builder().average(Average::new(0.5)).build()).unwrap()
}

#[test]
fn a_frozen_copy_stays_wherever_it_stands_and_gets_no_average() {
    let freezers: [fn(&Weight) -> Weight; 2] = [|weight| weight.clone().freeze(), Module::valid];
    for device in devices() {
        let (mut adam, mut alone) = (averaging(), vec![weight(&device)]);
        (0..2).for_each(|_| alone = stepped(alone.clone(), &mut adam, false));
        let expected = [alone[0].val(), adam.averaged(&alone).unwrap()[0].val()].map(values);

        for (freeze, (teacher, by_id)) in freezers.into_iter().flat_map(|freeze| {
            [(0, false), (0, true), (1, false), (1, true)].map(|case| (freeze, case))
        }) {
            let (mut adam, mut model) = (averaging(), vec![weight(&device)]);
            model.insert(teacher, freeze(&model[0]));
            (0..2).for_each(|_| model = stepped(model.clone(), &mut adam, by_id));
            for (model, expected) in [model.clone(), adam.averaged(&model).unwrap()]
                .iter()
                .zip(&expected)
            {
                assert_eq!(values(model[teacher].val()), pattern(0, 6));
                assert_eq!(&values(model[1 - teacher].val()), expected);
            }
        }
    }
}

#[test]
fn an_older_copy_that_is_trained_too_goes_its_own_way() {
    let older = weight(&Device::flex());
    let newer = stepped(vec![older.clone()], &mut adamw(), false).remove(0);
    let both = stepped(vec![older.clone(), newer.clone()], &mut adamw(), false);
    for (found, start) in both.into_iter().zip([older, newer]) {
        let alone = stepped(vec![start], &mut adamw(), false);
        assert_eq!(values(found.val()), values(alone[0].val()));
    }
}

#[test]
fn gradients_params_that_have_lost_a_use_of_a_tied_weight_are_refused() {
    let model = vec![weight(&Device::flex()); 2].valid().train();
    let grads = (model[0].val() * model[1].val()).sum().backward();
    let grads = GradientsParams::from_grads(grads, &model);
    let error = adamw().step(0.1, model, grads).unwrap_err().to_string();
    assert!(error.contains("`backward()`"), "{error}");
}

#[test]
fn a_layer_that_was_frozen_along_with_its_clone_is_refused_until_they_are_separated() {
    let student = LinearConfig::new(2, 2).init(&Device::flex().autodiff());
    let model = vec![student.clone(), student.freeze()];
    let (error, model) = adamw().step(0.1, model, ()).unwrap_err().into_parts();
    assert!(error.to_string().contains("`0.weight`"), "{error}");
    let roles = Vec::from_iter(
        Parameters::of(&separate_clones(model))
            .iter()
            .map(|row| row.role()),
    );
    assert_eq!(
        roles,
        [Role::Trainable, Role::Trainable, Role::Frozen, Role::Frozen]
    );
}

#[test]
fn the_table_tells_statistics_from_frozen_weights_and_ties_from_copies() {
    let mut norm = BatchNormConfig::new(2).init(&Device::flex().autodiff());
    norm.beta = norm.beta.no_grad();
    let tied = weight(&Device::flex());
    let model = (norm, vec![tied.clone(), tied.clone().freeze(), tied]);
    let table = Parameters::of(&model);
    let rows = Vec::from_iter(
        table
            .iter()
            .map(|row| (row.path(), row.role(), row.tied_to())),
    );
    let expected = [
        ("0.gamma", Role::Trainable, None),
        ("0.beta", Role::Frozen, None),
        ("0.running_mean", Role::Statistic, None),
        ("0.running_var", Role::Statistic, None),
        ("1.0", Role::Trainable, None),
        ("1.1", Role::Frozen, None),
        ("1.2", Role::Trainable, Some(4)),
    ];
    assert_eq!(rows, expected);
}
