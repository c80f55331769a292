use burn::prelude::*;
use firebox_adam::{AdamW, AdamWBuilder, Kernel};

use crate::support::*;

fn settings() -> AdamWBuilder {
    AdamW::builder().bf16_moments(true)
}

#[test]
fn bf16_moments_halve_the_state() {
    for device in devices() {
        let bytes = [AdamW::builder(), settings()].map(|settings| {
            let mut adam = settings.build().unwrap();
            Pair::new(&device).stepped(&mut adam, 0..1);
            adam.state_bytes()
        });
        assert_eq!(bytes, [82 * 8, 82 * 4]);
    }
}

#[test]
fn bf16_moments_stay_near_f32_moments_on_every_kernel() {
    let expected = Pair::after(50, AdamW::builder(), &Device::flex());
    for device in devices() {
        for kernel in Kernel::available(&device) {
            let error = relative_error(
                &Pair::after(50, settings().kernel(kernel), &device),
                &expected,
            );
            assert!(
                error > 0.0 && error < 3e-3,
                "{kernel} on {device:?}: {error}"
            );
        }
    }
}

#[test]
fn the_seed_decides_the_rounding() {
    for device in devices() {
        let run = |seed| Pair::after(5, settings().seed(seed), &device);
        assert_eq!(run(1), run(1));
        assert_ne!(run(1), run(2));
    }
}

#[test]
fn a_decay_below_one_bf16_step_is_not_rounded_away() {
    for device in devices() {
        let mut adam = settings().build().unwrap();
        let mut params = single(Tensor::<1>::zeros([512], &device));
        for step in 0..101 {
            let grad = Tensor::<1>::full([512], if step == 0 { 1.0 } else { 0.0 }, &device);
            adam.step_named(1e-3, &mut params, single(grad)).unwrap();
        }
        let second: Vec<_> = saved_plane(&adam, "w:moments")
            .into_iter()
            .skip(1)
            .step_by(2)
            .collect();
        let mean = second.iter().sum::<f64>() / 512.0;
        let error = relative_error(&[mean], &[1e-3 * 0.999_f64.powi(100)]);
        assert!(error < 5e-3, "{device:?}: {error}");
        assert!(
            second[..4].iter().any(|&value| value != second[0]),
            "neighbours share their noise"
        );
    }
}
