//! The limits of WebGPU, and memory on the device.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::{
    backend::DispatchDevice,
    optim::{AdamWConfig, Optimizer},
    prelude::*,
    tensor::DType,
};
use firebox_adam::{AdamW, Decay, FusedConfig, Kernel};

use crate::support::*;

#[test]
fn a_tensor_of_more_than_65535_workgroups_is_updated_to_its_last_element() {
    let Some(device) = wgpu() else { return };
    // An odd length gets one weight per unit, and CubeCL gives a workgroup at most 256 units here.
    let len = 65_536 * 256 + 1;
    let mut params = single(Tensor::<1>::zeros([len], &device));
    let mut adam = AdamW::builder().bf16_moments(true).build().unwrap();
    adam.step_named(0.5, &mut params, single(Tensor::<1>::ones([len], &device)))
        .unwrap();
    let data = params.get::<1>("w").unwrap().into_data();
    let weights = data.as_slice::<f32>().unwrap();
    assert_close(&[weights[len - 1].into()], &[-0.5], "the last weight");
    assert!(
        bytemuck::cast_slice::<f32, u8>(&weights[1..])
            == bytemuck::cast_slice::<f32, u8>(&weights[..len - 1])
    );
}

#[test]
fn the_portable_kernel_agrees_with_ours_on_wgpu() {
    let Some(device) = wgpu() else { return };
    let settings = AdamW::builder()
        .amsgrad(true)
        .decay(Decay::Cautious)
        .weight_decay(0.3)
        .clip_global_norm(1.0);
    let [portable, ours] = [Kernel::Portable, Kernel::CubeCl]
        .map(|kernel| Pair::after(5, settings.clone().kernel(kernel), &device));
    assert_close(&portable, &ours, &device);
}

#[test]
fn memory_is_flat_over_2000_steps() {
    let Some(device) = wgpu() else { return };
    if alone("memory_is_flat_over_2000_steps", &[]).is_some() {
        return;
    }
    let (mut adam, mut params) = (adamw(), single(patterned(0, [4096], &device)));
    let grads = single(patterned(1, [4096], &device));
    let mut usage_after = |steps: usize| {
        for step in 0..steps {
            // Every other step has no free buffer, and allocates.
            let _held = (step % 2 == 0).then(|| params.clone());
            adam.step_named(1e-3, &mut params, grads.clone()).unwrap();
            if step % 100 == 99 {
                device.sync().unwrap();
            }
        }
        let usage = device.memory_pool_usage().unwrap();
        (usage.bytes_in_use, usage.bytes_reserved)
    };
    // CubeCL keeps the scalars of its last 512 launches.
    let (early, late) = (usage_after(600), usage_after(2000));
    assert!(
        early.0 > 0 && late.0 <= early.0 && late.1 <= early.1,
        "{early:?} grew to {late:?}"
    );
}

#[test]
fn every_option_fits_8_storage_buffers_and_has_no_64_bit_type() {
    let Some(device) = wgpu() else { return };
    let dtypes: Vec<_> = [DType::F32, DType::F16]
        .into_iter()
        .filter(|&dtype| device.supports_dtype(dtype))
        .collect();
    let Some(log) = alone(
        "every_option_fits_8_storage_buffers",
        &[("CUBECL_DEBUG_LOG", "stdout")],
    ) else {
        for (&dtype, bf16_moments) in dtypes
            .iter()
            .flat_map(|dtype| [(dtype, false), (dtype, true)])
        {
            let settings = AdamW::builder()
                .amsgrad(true)
                .decay(Decay::L2)
                .clip_global_norm(1.0)
                .loss_scale(2.0)
                // As on a device that binds no more.
                .decide_on_device(false);
            let held = single(tensor(pattern(0, 8), [8], dtype, &device));
            let mut params = held.clone();
            settings
                .bf16_moments(bf16_moments)
                .build()
                .unwrap()
                .step_named(0.01, &mut params, held.clone())
                .unwrap();
            assert_ne!(vector(&params, "w"), pattern(0, 8));
        }
        // CubeCL logs from another thread.
        return std::thread::sleep(std::time::Duration::from_secs(1));
    };
    let shaders: Vec<_> = log
        .split("[START_KERNEL_COMPILATION]")
        .filter(|entry| entry.contains("firebox_adam"))
        .collect();
    assert_eq!(
        shaders.len(),
        3 * dtypes.len(),
        "two updates and one norm for each dtype:\n{log}"
    );
    for shader in shaders {
        let source = shader
            .split("```")
            .find(|part| part.contains("@compute"))
            .expect("the log has the WGSL source");
        assert!(
            (3..=8).contains(&source.matches("@binding").count()),
            "{source}"
        );
        assert!(
            ["f64", "i64", "u64"]
                .iter()
                .all(|wide| !source.contains(wide)),
            "{source}"
        );
    }
}

#[test]
fn state_past_the_devices_buffer_limit_refuses_the_step_whole() {
    let Some(device) = wgpu() else { return };
    let DispatchDevice::Cube(cube) = device.as_dispatch() else {
        unreachable!()
    };
    let limit = cube.client().properties().memory.max_page_size as usize;
    if limit > 1 << 28 || !device.supports_dtype(DType::F16) {
        return eprintln!("skipped: this adapter's limit is out of a test's reach");
    }
    // The parameter fits in f16, and its state does not in f32.
    let len = limit / 4 + 1024;
    let large = Tensor::<1>::ones([len], (&device, DType::F16));
    let tensors = || single(patterned(0, [8], &device)).with("x", large.clone());
    for kernel in [Kernel::CubeCl, Kernel::Portable] {
        // The portable check needs a buffer of that size too, and would fail first.
        let settings = (AdamW::builder().kernel(kernel)).check_finite(kernel == Kernel::CubeCl);
        let (mut adam, mut params) = (settings.build().unwrap(), tensors());
        let error = adam
            .step_named(0.5, &mut params, tensors())
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("`x`") && error.contains(&format!("{} bytes", 4 * len)),
            "{error}"
        );
        assert_eq!(
            (vector(&params, "w"), adam.state_bytes()),
            (pattern(0, 8), 0)
        );
        assert_eq!(
            values(params.get::<1>("x").unwrap().slice(len - 2..len)),
            [1.0, 1.0]
        );
    }
    let drop_in = AdamWConfig::new().build_fused().unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| {
        drop_in.step(0.5, large.clone(), large.clone(), None)
    }));
    assert!(
        panic
            .unwrap_err()
            .downcast_ref::<String>()
            .unwrap()
            .contains("cannot hold")
    );
}
