//! Finds the GPUs that the agent may use.

use std::{env, fs};

/// The node's GPUs, as `CUDA_VISIBLE_DEVICES` names them: as many as were declared, or else those
/// that the agent was given or can see. As device files appear, the list grows at its end.
pub fn gpus(declared: Option<u64>) -> Vec<String> {
    name_gpus(declared, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), nvidia_devices())
}

fn name_gpus(declared: Option<u64>, visible: Option<&str>, devices: usize) -> Vec<String> {
    let Some(visible) = visible else {
        return (0..declared.unwrap_or(devices as u64)).map(|index| index.to_string()).collect();
    };
    // CUDA reads the list up to the first entry that names no device, such as `-1`.
    let is_part = |name: &&str| name.starts_with("MIG-");
    let is_device =
        |name: &&str| name.parse::<u32>().is_ok() || name.starts_with("GPU-") || is_part(name);
    let visible: Vec<&str> = visible.split(',').map(str::trim).take_while(is_device).collect();
    // One device file serves all the parts of a divided GPU.
    let parts = if devices > 0 { visible.iter().copied().filter(is_part).count() } else { 0 };
    let count = declared.map_or(visible.len().min(devices + parts), |count| count as usize);
    // Declaring more than the agent was given shares those, and never takes others.
    visible.into_iter().cycle().take(count).map(String::from).collect()
}

/// Counts `/dev/nvidiaN`, of which a container sees only its own.
fn nvidia_devices() -> usize {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter_map(|name| name.strip_prefix("nvidia")?.parse::<u32>().ok()).count()
}

#[cfg(test)]
mod tests {
    use super::name_gpus;

    #[test]
    fn gpus_are_those_found_unless_declared() {
        assert_eq!(name_gpus(None, None, 2), ["0", "1"]);
        assert_eq!(name_gpus(Some(3), None, 0), ["0", "1", "2"]);
        assert!(name_gpus(Some(0), None, 2).is_empty());
    }

    #[test]
    fn an_agent_keeps_to_the_gpus_that_it_was_given() {
        assert_eq!(name_gpus(None, Some("3, GPU-ab"), 8), ["3", "GPU-ab"]);
        assert_eq!(name_gpus(Some(3), Some("5,6"), 8), ["5", "6", "5"]);
        assert!(name_gpus(None, Some("-1"), 8).is_empty());
        assert!(name_gpus(Some(2), Some(""), 8).is_empty());
        assert!(name_gpus(None, Some("0"), 0).is_empty());
    }

    #[test]
    fn each_part_of_a_divided_gpu_counts() {
        assert_eq!(name_gpus(None, Some("MIG-a,MIG-b,MIG-c"), 1), ["MIG-a", "MIG-b", "MIG-c"]);
        assert!(name_gpus(None, Some("MIG-a"), 0).is_empty());
    }
}
