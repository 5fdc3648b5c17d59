//! The part of evenstep.h that main.rs uses, as of release 0.1.
//!
//! Today's structs are longer. The library goes by the size that it is given, so these keep working.
#![allow(dead_code)] // the library reads the fields

use std::ffi::{c_void, CStr};
use std::mem::{size_of, MaybeUninit};
use std::os::raw::c_char;

pub type Status = i32;
pub const F32: i32 = 3;
pub const SGD: i32 = 4;
pub const WHOLE_OPTIMIZER: i64 = -1;
pub const CPU: Device = Device { kind: 0, index: 0 };

#[repr(C)]
pub struct Context([u8; 0]);

#[repr(C)]
pub struct Optimizer([u8; 0]);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Device {
    pub kind: i32,
    pub index: i32,
}

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub dtype: i32,
    pub ndim: i32,
    pub device: Device,
    pub shape: [i64; 8],
    pub strides: [i64; 8],
}

#[repr(C)]
pub struct Scalar {
    pub value: f64,
    pub pointer: *const c_void,
    pub dtype: i32,
}

#[repr(C)]
pub struct Group {
    struct_size: usize,
    pub rule: i32,
    pub maximize: bool,
    pub amsgrad: bool,
    pub correct_bias: bool,
    pub decoupled_weight_decay: bool,
    pub lr: Scalar,
    pub beta1: f64,
    pub beta2: f64,
    pub eps: f64,
    pub weight_decay: f64,
    pub step_size: f64,
    pub seed: u64,
    pub momentum: f64,
    pub dampening: f64,
    pub nesterov: bool,
    pub flatten: bool,
    pub lr_adjustment: i32,
    pub ns_steps: i32,
    pub ns_coefficients: [f64; 3],
}

#[repr(C)]
pub struct Param {
    struct_size: usize,
    pub name: *const c_char,
    pub weight: Tensor,
    pub group: i32,
    pub weight_format: i32,
    pub moment_format: i32,
    pub in_norm: bool,
    pub state: *const c_void,
    pub num_state: i64,
    pub outputs: *const c_void,
    pub num_outputs: i64,
    pub half_copy: *const Tensor,
    pub id: i64,
    pub offset: i64,
    pub row_length: i64,
    pub direction: *const Tensor,
}

#[repr(C)]
pub struct OptimizerOptions {
    struct_size: usize,
    pub groups: *const Group,
    pub num_groups: i64,
    pub params: *const Param,
    pub num_params: i64,
    pub loss_scale: *const c_void,
    pub state: *const c_void,
    pub num_state: i64,
    pub workspace_limit: usize,
}

#[repr(C)]
pub struct StepOptions {
    struct_size: usize,
    pub max_grad_norm: f64,
    pub grad_scale: Scalar,
    pub found_inf: Scalar,
    pub skip_nonfinite: bool,
    pub zero_grads: bool,
    pub step: i64,
    pub sum_squares_given: bool,
}

#[link(name = "evenstep")]
extern "C" {
    fn evs_last_error() -> *const c_char;
    pub fn evs_group_init(group: *mut Group, size: usize, rule: i32) -> Status;
    pub fn evs_param_init(param: *mut Param, size: usize) -> Status;
    pub fn evs_optimizer_options_init(options: *mut OptimizerOptions, size: usize) -> Status;
    pub fn evs_step_options_init(options: *mut StepOptions, size: usize) -> Status;
    pub fn evs_context_create(options: *const c_void, context: *mut *mut Context) -> Status;
    pub fn evs_context_destroy(context: *mut Context);
    pub fn evs_tensor_view(
        device: Device,
        data: *mut c_void,
        dtype: i32,
        ndim: i32,
        shape: *const i64,
    ) -> Tensor;
    pub fn evs_optimizer_create(
        context: *mut Context,
        options: *const OptimizerOptions,
        optimizer: *mut *mut Optimizer,
    ) -> Status;
    pub fn evs_optimizer_destroy(optimizer: *mut Optimizer);
    pub fn evs_optimizer_set_grad(
        optimizer: *mut Optimizer,
        param: i64,
        grad: *const Tensor,
    ) -> Status;
    pub fn evs_optimizer_step(optimizer: *mut Optimizer, options: *const StepOptions) -> Status;
    pub fn evs_optimizer_get_state(
        optimizer: *const Optimizer,
        param: i64,
        name: *const c_char,
        tensor: *mut Tensor,
    ) -> Status;
}

pub fn check(status: Status) -> Result<(), String> {
    if status == 0 {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(evs_last_error()) };
    Err(message.to_string_lossy().into_owned())
}

/// A struct as the library fills it in. Zeros are not its defaults.
///
/// # Safety
/// `fill` must write all of it if it succeeds.
pub unsafe fn filled<T>(fill: impl FnOnce(*mut T, usize) -> Status) -> Result<T, String> {
    let mut value = MaybeUninit::uninit();
    check(fill(value.as_mut_ptr(), size_of::<T>()))?;
    Ok(value.assume_init())
}
