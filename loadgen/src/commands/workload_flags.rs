//! A flag for every workload setting, made from their table, and the workload file that they override.

use ringlog_loadgen_model::console;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use ringlog_loadgen_engine::target::TargetSpec;

use ringlog_loadgen_model::workload::settings::{self, Setting};
use ringlog_loadgen_model::workload::{Workload, file};

use super::driver_file;

const FILE: &str = "workload";
const DRIVER_FILE: &str = "driver-file";

/// What the flags and files add up to.
pub struct Resolved {
    pub workload: Workload,
    /// The broker that a driver file names, or else a temporary one.
    pub target: TargetSpec,
    /// A sentence for each thing in the files that cannot be honoured.
    pub notes: Vec<String>,
}

pub struct WorkloadFlags {
    file: Option<PathBuf>,
    driver_file: Option<PathBuf>,
    values: Vec<(&'static Setting, String)>,
}

impl WorkloadFlags {
    /// Lays the files over `defaults`, and the flags over that.
    pub fn resolve(&self, defaults: Workload) -> Result<Resolved> {
        let (mut workload, mut target, mut notes) = (defaults, TargetSpec::default(), Vec::new());
        if let Some(path) = &self.driver_file {
            notes.extend(driver_file::apply(path, &mut workload, &mut target)?);
        }
        if let Some(path) = &self.file {
            notes.extend(file::apply(path, &mut workload)?);
        }
        let shapes_values =
            |name: &str| ["record-size", "compressibility", "payload-pool"].contains(&name);
        if let Some((generated, _)) =
            self.values.iter().find(|(setting, _)| shapes_values(setting.name))
        {
            ensure!(
                self.values.iter().all(|(setting, _)| setting.name != "payload-file"),
                "--{} shapes generated values, and --payload-file replaces them; give only one",
                generated.name
            );
            workload.payload_file = None;
        }
        for (setting, value) in &self.values {
            setting.apply(&mut workload, value)?;
        }
        notes.iter().for_each(|note| console::eprint_line(note));
        Ok(Resolved { workload, target, notes })
    }
}

impl Args for WorkloadFlags {
    fn augment_args(command: Command) -> Command {
        let defaults = Workload::default();
        let flag = |setting: &Setting| {
            let default = (setting.show)(&defaults)
                .map(|value| format!(" [default: {value}]"))
                .unwrap_or_default();
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .value_name(setting.placeholder)
                .action(ArgAction::Append);
            let flag = flag.help(format!("{}{default}", setting.help)).allow_negative_numbers(true);
            if setting.placeholder == settings::SWITCH {
                flag.num_args(0..=1).default_missing_value("true")
            } else {
                flag
            }
        };
        let file = Arg::new(FILE)
            .short('w')
            .long(FILE)
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf));
        command
            .next_help_heading("Workload")
            .arg(file.help(
                "A YAML file of these settings, or an OpenMessaging workload; flags override it",
            ))
            .arg(
                Arg::new(DRIVER_FILE)
                    .long(DRIVER_FILE)
                    .value_name("FILE")
                    .value_parser(value_parser!(PathBuf))
                    .help("An OpenMessaging driver file for Kafka or Redpanda; flags override it"),
            )
            .args(settings::ALL.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WorkloadFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting| {
            matches
                .get_many::<String>(setting.name)
                .into_iter()
                .flatten()
                .map(move |value| (setting, value.clone()))
        };
        Ok(Self {
            file: matches.get_one(FILE).cloned(),
            driver_file: matches.get_one(DRIVER_FILE).cloned(),
            values: settings::ALL.iter().flat_map(given).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
