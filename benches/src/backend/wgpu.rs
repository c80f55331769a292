//! Finding and opening wgpu adapters.

use anyhow::{Context, Result, anyhow};
use burn::cubecl::future::block_on;
use burn::tensor::wgpu::{WgpuBackend, wgpu};
use burn::tensor::{Device, DeviceKind};

use super::Adapter;

struct Found {
    adapter: Adapter,
    api: WgpuBackend,
    kind: DeviceKind,
}

pub fn adapters() -> Vec<Adapter> {
    find().into_iter().map(|found| found.adapter).collect()
}

/// Opens the adapter with this label, or the one that Burn prefers.
pub fn open(label: Option<&str>) -> Result<(Device, Adapter)> {
    let mut options = Device::wgpu_options();
    if let Some(label) = label {
        let found = find()
            .into_iter()
            .find(|found| found.adapter.label == label);
        let found = found.with_context(|| format!("the adapter {label} is gone"))?;
        options = options.graphics_api(found.api).device_kind(found.kind);
    }
    let (device, setup) = options.init_with_setup().map_err(|error| {
        anyhow!(
            "no wgpu adapter ({error}); install a GPU driver with Vulkan, Metal or DirectX 12, \
             or Debian's mesa-vulkan-drivers for a software adapter"
        )
    })?;
    Ok((device, describe(&setup.adapter.get_info(), 0)))
}

fn find() -> Vec<Found> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let infos: Vec<_> = adapters.iter().map(wgpu::Adapter::get_info).collect();
    let locate = |(position, info): (usize, &wgpu::AdapterInfo)| {
        let earlier = || {
            infos[..position]
                .iter()
                .filter(|other| other.backend == info.backend)
        };
        let index = earlier()
            .filter(|other| other.device_type == info.device_type)
            .count();
        let twins = earlier().filter(|other| other.name == info.name).count();
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => DeviceKind::DiscreteGpu(index),
            wgpu::DeviceType::IntegratedGpu => DeviceKind::IntegratedGpu(index),
            wgpu::DeviceType::VirtualGpu => DeviceKind::VirtualGpu(index),
            wgpu::DeviceType::Cpu => DeviceKind::Cpu,
            wgpu::DeviceType::Other => DeviceKind::DefaultDevice,
        };
        let api = match info.backend {
            wgpu::Backend::Vulkan => WgpuBackend::Vulkan,
            wgpu::Backend::Metal => WgpuBackend::Metal,
            wgpu::Backend::Dx12 => WgpuBackend::Dx12,
            wgpu::Backend::Gl => WgpuBackend::Gl,
            _ => return None,
        };
        Some(Found {
            adapter: describe(info, twins),
            api,
            kind,
        })
    };
    infos.iter().enumerate().filter_map(locate).collect()
}

fn describe(info: &wgpu::AdapterInfo, earlier_twins: usize) -> Adapter {
    let mut label = format!("{} on {}", info.name, info.backend);
    if earlier_twins > 0 {
        label += &format!(" #{}", earlier_twins + 1);
    }
    let driver = format!("{} {}", info.backend, info.driver_info)
        .trim()
        .to_owned();
    Adapter {
        name: info.name.clone(),
        label,
        driver,
        software: info.device_type == wgpu::DeviceType::Cpu,
    }
}
