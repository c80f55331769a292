//! What a report says about where its figures come from.

use firebox_report::{Results, Suite};

use crate::backend::Backend;
use crate::plan::Plan;
use crate::suites::highlights;

pub fn empty_results(plan: &Plan) -> Results {
    let mut results = firebox_measure::results();
    results.title = Some("Firebox benchmarks".to_owned());
    results.profile = plan.profile.name().to_owned();
    results.highlights = highlights();
    // The start of the command line, with the flags that went to Cargo.
    let xtask = std::env::var("FIREBOX_XTASK").ok();
    // An installed runner may be started in any repository, whose commit is not its own.
    results.commit = results.commit.filter(|_| xtask.is_some());
    let program = xtask.as_deref().unwrap_or("firebox-bench");
    results.command = Some(firebox_measure::command_line(program));

    let system = &mut results.system;
    system.burn = Some(burn_version());
    system
        .versions
        .insert("firebox".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    system.versions.extend(plan.peer_versions.iter().cloned());
    let features = [
        ("fusion", cfg!(feature = "wgpu")),
        ("autotune", cfg!(feature = "autotune")),
        ("mpi", cfg!(feature = "mpi")),
    ];
    let switched_on = features.into_iter().filter(|(_, on)| *on);
    system
        .features
        .extend(switched_on.map(|(name, _)| name.to_owned()));

    for job in &plan.jobs {
        if results
            .suites
            .iter()
            .all(|suite| suite.name != job.suite.name)
        {
            results
                .suites
                .push(Suite::new(job.suite.name, job.suite.title, job.suite.about));
        }
    }
    for backend in Backend::ALL {
        if plan.jobs.iter().all(|job| job.backend != Some(backend)) {
            continue;
        }
        let described = |device: &str| firebox_report::Backend::new(backend.name(), device);
        results.backends.extend(match (backend, &plan.adapter) {
            (Backend::Wgpu, Some(adapter)) => Some(
                described(&adapter.name)
                    .software(adapter.software)
                    .driver(&adapter.driver),
            ),
            (Backend::Wgpu, None) => None,
            _ => Some(described(&results.system.cpu)),
        });
    }
    results
}

/// Burn names its version nowhere but in the metadata of the files that it writes.
fn burn_version() -> String {
    let mut metadata = burn::store::SafetensorsStore::default_metadata();
    metadata
        .remove("version")
        .unwrap_or_else(|| "unknown".to_owned())
}
