//! One clipped step of SGD from Rust, with no crate. After `make build`, in the checkout:
//!
//!     rustc --edition 2021 examples/rust/main.rs -L build/src -o step
//!     LD_LIBRARY_PATH=build/src ./step
mod evenstep;

use evenstep::*;
use std::ffi::CString;

/// The view holds a raw address, so the numbers must stay where they are while it is in use.
unsafe fn view(numbers: &mut [f32]) -> Tensor {
    let length = numbers.len() as i64;
    evs_tensor_view(CPU, numbers.as_mut_ptr().cast(), F32, 1, &length)
}

/// Returns the gradient's norm.
unsafe fn clipped_step(weight: &mut [f32], grad: &mut [f32]) -> Result<f64, String> {
    let mut group = filled(|group, size| evs_group_init(group, size, SGD))?;
    group.lr.value = 1.0;
    let mut param = filled(|param, size| evs_param_init(param, size))?;
    param.weight = view(weight);
    let mut options = filled(|options, size| evs_optimizer_options_init(options, size))?;
    (options.groups, options.num_groups) = (&group, 1);
    (options.params, options.num_params) = (&param, 1);
    let mut step = filled(|step, size| evs_step_options_init(step, size))?;
    step.max_grad_norm = 1.0;

    let context = filled(|context, _| evs_context_create(std::ptr::null(), context))?;
    let optimizer = filled(|optimizer, _| evs_optimizer_create(context, &options, optimizer))?;
    check(evs_optimizer_set_grad(optimizer, 0, &view(grad)))?;
    check(evs_optimizer_step(optimizer, &step))?;

    let name = CString::new("grad_norm").unwrap();
    let total = filled(|total, _| {
        evs_optimizer_get_state(optimizer, WHOLE_OPTIMIZER, name.as_ptr(), total)
    })?;
    let norm = *total.data.cast::<f64>();
    evs_optimizer_destroy(optimizer);
    evs_context_destroy(context);
    Ok(norm)
}

fn main() -> Result<(), String> {
    let mut weight = [1.0, 1.0];
    let norm = unsafe { clipped_step(&mut weight, &mut [300.0, 400.0])? };
    println!("norm {norm}, weight {weight:.3?}");
    Ok(())
}
