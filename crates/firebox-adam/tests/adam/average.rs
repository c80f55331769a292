//! The average of a parameter that is frozen for a while.

use burn::prelude::*;
use firebox_adam::{AdamW, Average};

use crate::support::*;

const DECAY: f64 = 0.6;

fn averaging() -> AdamW {
    let settings = AdamW::builder().average(Average::new(DECAY));
    settings.build().unwrap()
}

fn with_bias_trained(mut model: Pair, is_trained: bool) -> Pair {
    model.bias = model.bias.set_require_grad(is_trained);
    model
}

/// Three steps, and two in which the bias is frozen.
fn frozen_part_way(adam: &mut AdamW, device: &Device) -> Pair {
    with_bias_trained(Pair::new(device).stepped(adam, 0..3), false).stepped(adam, 3..5)
}

#[test]
fn the_average_of_a_frozen_layer_goes_on_towards_its_weights() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    // The warm-up follows a parameter's own updates, so only without one is it trained again here.
    let cases = [(true, None), (false, Some(12))];
    for (device, (warm_up, again)) in
        (devices().iter()).flat_map(|device| cases.map(|case| (device, case)))
    {
        let settings = AdamW::builder().average(Average::new(DECAY).warm_up(warm_up));
        let (mut adam, mut model) = (settings.build().unwrap(), Pair::new(device));
        let mut expected = model.values();
        for step in 0..32 {
            let is_trained = step < 4 || Some(step) == again;
            model = with_bias_trained(model, is_trained).stepped(&mut adam, step..step + 1);
            let decay = match step {
                0 => 0.0,
                _ if warm_up => DECAY.min((1 + step) as f64 / (10 + step) as f64),
                _ => DECAY,
            };
            for (average, weight) in expected.iter_mut().zip(model.values()) {
                *average = decay * *average + (1.0 - decay) * weight;
            }
            if step == 6 {
                adam.save(&path).unwrap();
                adam.load(&path, &model).unwrap();
            }
            let found = adam.averaged(&model).unwrap().values();
            assert_close(&found, &expected, (step, device));
        }
        let average = adam.averaged(&model).unwrap().bias.val();
        assert_close(&values(average), &values(model.bias.val()), device);
    }
}

/// Format 3 must stay readable: this file is never made again.
#[test]
fn the_format_3_fixture_has_an_average_that_is_behind() {
    let (mut unbroken, mut loaded) = (averaging(), averaging());
    let model = frozen_part_way(&mut unbroken, &Device::flex());
    (loaded.load(fixture("state-v3.safetensors"), &model)).unwrap();
    let [found, expected] = [loaded, unbroken].map(|adam| adam.averaged(&model).unwrap().values());
    assert_close(&found, &expected, "format 3");
}
