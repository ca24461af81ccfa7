//! A register machine that runs checked code, and keeps the frames, handlers and globals. It knows
//! nothing of source text, threads or tools.
//!
//! Script calls are frames in a vector and never native calls, so no script can overflow the native
//! stack.

use std::cmp::Ordering;

use crate::builtins::{Builtin, Form};
use crate::code::{Extern, Linked, Op, Program, Register};
use crate::limits::Limit;
use crate::syntax::Comparison;
use crate::types::{Address, Arithmetic, FunctionId, Symbol, Type};
use crate::values::heap::{Node, Object};
use crate::values::{Fault, Outcome, Value, World, fail, number, stop};

/// All of a project that changes as it runs.
pub(crate) struct Machine {
    pub world: World,
    /// `None` until a global's initializer has run.
    globals: Vec<Option<Value>>,
    registers: Vec<Value>,
    callers: Vec<Frame>,
    handlers: Vec<Handler>,
    max_depth: usize,
}

/// What ended a run, and the operation at which it happened. The fault is never [`Fault::Thrown`].
pub(crate) struct Failure {
    pub fault: Fault,
    pub at: Address,
}

/// A function in progress. Its registers are `base..top`.
#[derive(Clone, Copy)]
struct Frame {
    next: Address,
    base: usize,
    top: usize,
    /// The caller's register for the result.
    result: usize,
}

impl Frame {
    fn slot(&self, register: Register) -> usize {
        self.base + register as usize
    }
}

struct Handler {
    /// The frame to go on in, at its `catch`.
    frame: Frame,
    callers: usize,
    caught: Register,
}

impl Machine {
    pub(crate) fn new(program: &Program, world: World, max_depth: usize) -> Outcome<Self> {
        let globals = program
            .globals
            .iter()
            .map(|global| (!global.has_initializer).then_some(Value::Null))
            .collect();
        let mut machine = Self {
            world,
            globals,
            registers: Vec::new(),
            callers: Vec::new(),
            handlers: Vec::new(),
            max_depth,
        };
        for &(target, value) in &program.externs {
            match target {
                Extern::Global(global) => machine.globals[global as usize] = Some(value),
                Extern::Field(prototype, field) => {
                    machine
                        .world
                        .set_field(Value::Node(prototype), field, value)?
                }
            }
        }
        Ok(machine)
    }

    /// Frees what earlier runs left behind, if that is worth it or `now` is set. Only lasting state
    /// survives this.
    pub(crate) fn tidy(&mut self, program: &Program, now: bool) {
        if now || self.world.heap.wants_collection() {
            // State over the limit stops the next call that adds to it, and no other.
            let _ = self.collect(program, 0);
        }
    }

    pub(crate) fn run(
        &mut self,
        program: &Program,
        id: FunctionId,
        arguments: &[Value],
    ) -> Result<Value, Failure> {
        let function = program.function(id);
        let mut frame = Frame {
            next: function.entry,
            base: 0,
            top: function.registers as usize,
            result: 0,
        };
        self.callers.clear();
        self.handlers.clear();
        self.registers.clear();
        self.registers.extend_from_slice(arguments);
        self.registers.resize(frame.top, Value::Null);
        loop {
            let fault = match self.execute(program, &mut frame) {
                Ok(value) => return Ok(value),
                Err(fault) => *fault,
            };
            let at = frame.next - 1;
            frame = self
                .unwind(program, fault, at)
                .map_err(|fault| self.failure(*fault, at))?;
        }
    }

    /// Hands an exception to the innermost handler, and gives the frame to go on in.
    fn unwind(&mut self, program: &Program, fault: Fault, at: Address) -> Outcome<Frame> {
        let Some(Handler {
            frame,
            callers,
            caught,
        }) = self.handlers.pop()
        else {
            return Err(fault.into());
        };
        let mut exception = match fault {
            Fault::Limit(limit) => return stop(limit),
            Fault::Error(kind, message) => self.world.new_exception(kind, message)?,
            Fault::Thrown(exception) => exception,
        };
        if let Value::Exception { thrown_at, .. } = &mut exception {
            thrown_at.get_or_insert(at);
        }
        self.callers.truncate(callers);
        self.registers[frame.slot(caught)] = exception;
        self.collect_if_wanted(program, frame.top)?;
        Ok(frame)
    }

    fn failure(&self, fault: Fault, at: Address) -> Failure {
        let Fault::Thrown(Value::Exception {
            kind,
            message,
            thrown_at,
        }) = fault
        else {
            return Failure { fault, at };
        };
        let message = self
            .world
            .measured(Value::Text(message))
            .map_or("", |(text, _)| text);
        Failure {
            fault: Fault::Error(kind, message.to_owned()),
            at: thrown_at.unwrap_or(at),
        }
    }

    /// Runs until the first function returns or an operation fails. The operations that matter to
    /// the speed of loops and calls are here, and those that may allocate are in [`Self::operate`].
    fn execute(&mut self, program: &Program, frame: &mut Frame) -> Outcome {
        loop {
            let op = &program.code[frame.next as usize];
            frame.next += 1;
            self.world.meter.spend(1)?;
            let registers = &mut self.registers[frame.base..];
            match *op {
                Op::Constant { to, index } => {
                    registers[to as usize] = program.constants[index as usize]
                }
                Op::Move { to, from } => registers[to as usize] = registers[from as usize],
                Op::Arithmetic {
                    operator,
                    to,
                    left,
                    right,
                } if let (&Value::Int(a), &Value::Int(b)) =
                    (&registers[left as usize], &registers[right as usize])
                    && let Some(Ok(result)) =
                        number::integer(operator, a.into(), b.into()).map(i32::try_from) =>
                {
                    registers[to as usize] = Value::Int(result);
                }
                Op::Compare {
                    operator,
                    to,
                    left,
                    right,
                } => {
                    let holds = match (&registers[left as usize], &registers[right as usize]) {
                        (Value::Int(a), Value::Int(b)) => operator.holds(a.cmp(b)),
                        (&left, &right) => compare(&self.world, operator, left, right)?,
                    };
                    registers[to as usize] = Value::Bool(holds);
                }
                Op::Not { to, from } => {
                    registers[to as usize] = Value::Bool(!registers[from as usize].bool()?)
                }
                Op::Jump { target } => frame.next = target,
                Op::JumpIf { test, is, target } => match registers[test as usize] {
                    Value::Bool(value) if value == is => frame.next = target,
                    Value::Bool(_) => {}
                    other => return other.mismatch("bool"),
                },
                Op::JumpIfNull { test, is, target } => {
                    if registers[test as usize].is_null() == is {
                        frame.next = target;
                    }
                }
                Op::Call { function, base } => {
                    self.enter(program, frame, function, frame.slot(base))?
                }
                Op::Return { from } => {
                    let value = registers[from as usize];
                    let Some(caller) = self.callers.pop() else {
                        return Ok(value);
                    };
                    self.registers[frame.result] = value;
                    *frame = caller;
                }
                _ => {
                    self.operate(program, frame, *op)?;
                    self.collect_if_wanted(program, frame.top)?;
                }
            }
        }
    }

    // It stays out of line, so that the loop over the common operations stays small.
    #[inline(never)]
    fn operate(&mut self, program: &Program, frame: &mut Frame, op: Op) -> Outcome<()> {
        let world = &mut self.world;
        let registers = &mut self.registers[frame.base..];
        let get = |register: Register| registers[register as usize];
        let window = |base: Register, count: u32| &registers[base as usize..][..count as usize];
        let holder =
            |node: Register, field: Symbol| non_null(get(node), &program.symbols[field as usize]);
        let (to, value) = match op {
            Op::GetGlobal { to, global } => match self.globals[global as usize] {
                Some(value) => (to, value),
                None => {
                    let name = &program.globals[global as usize].name;
                    return fail(format!(
                        "`{name}` is read before its declaration has given it a value"
                    ));
                }
            },
            Op::GetField { to, node, field } => {
                let node = holder(node, field)?;
                match world.node(node)?.get(field) {
                    Some(value) => (to, value),
                    None => return self.initialize(program, frame, node, field, to),
                }
            }
            Op::HasField { to, node, field } => {
                let held = world.node(holder(node, field)?)?.get(field);
                (to, Value::Bool(held.is_some_and(|value| !value.is_null())))
            }
            Op::New { to, prototype } => (
                to,
                Value::Node(world.heap.add(Object::Node(Node::new(prototype)))?),
            ),
            Op::Arithmetic {
                operator,
                to,
                left,
                right,
            } => match [get(left), get(right)] {
                pieces @ ([Value::Text(_), _] | [_, Value::Text(_)])
                    if operator == Arithmetic::Add =>
                {
                    (to, world.concat(&pieces)?)
                }
                [left, right] => (to, number::arithmetic(operator, left, right)?),
            },
            Op::Negate { to, from } => (to, number::negate(get(from))?),
            Op::Concat { base, count } => (base, world.concat(window(base, count))?),
            Op::List { base, count } => (base, world.new_list(window(base, count).to_vec())?),
            Op::Convert { to, from, ty } => (to, world.convert(get(from), ty)?),
            Op::Is { to, from, ty } => (to, Value::Bool(world.is(get(from), ty)?)),
            Op::As { to, from, ty } => (
                to,
                if world.is(get(from), ty)? {
                    get(from)
                } else {
                    Value::Null
                },
            ),
            Op::Builtin {
                builtin,
                base,
                count,
            } => (base, call_builtin(world, builtin, window(base, count))?),
            Op::Host { index, base } => {
                let linked = &program.hosts[index as usize];
                (
                    base,
                    call_host(
                        world,
                        program,
                        linked,
                        window(base, linked.parameters.len() as u32),
                    )?,
                )
            }
            Op::Next { base, target } => {
                let position = get(base + 1).int()? as usize;
                let Some(&item) = world.items(get(base))?.get(position) else {
                    frame.next = target;
                    return Ok(());
                };
                registers[base as usize + 1] = Value::count(position + 1)?;
                (base + 2, item)
            }
            Op::Finally { link, target } => (
                link,
                Value::Long(std::mem::replace(&mut frame.next, target).into()),
            ),
            Op::SetField { node, field, from } => {
                return world.set_field(holder(node, field)?, field, get(from));
            }
            _ => return self.control(program, frame, op),
        };
        registers[to as usize] = value;
        Ok(())
    }

    /// The remaining operations, which leave no value in a register.
    fn control(&mut self, program: &Program, frame: &mut Frame, op: Op) -> Outcome<()> {
        match op {
            Op::SetGlobal { global, from } => {
                self.globals[global as usize] = Some(self.registers[frame.slot(from)])
            }
            Op::Invoke {
                function,
                base,
                dispatch,
            } => {
                let base = frame.slot(base);
                non_null(self.registers[base], &program.function(function).name)?;
                let function = if dispatch {
                    self.dispatch(program, function, base)?
                } else {
                    function
                };
                self.enter(program, frame, function, base)?;
            }
            Op::NoResult { function } => {
                let function = program.function(function);
                let problem = if function.has_body {
                    "ended without returning a value"
                } else {
                    "has no body"
                };
                return fail(format!("`{}` {problem}", function.name));
            }
            Op::Try { caught, target } => {
                self.world.heap.has_room(self.stack_bytes(frame.top))?;
                self.handlers.push(Handler {
                    frame: Frame {
                        next: target,
                        ..*frame
                    },
                    callers: self.callers.len(),
                    caught,
                });
            }
            Op::EndTry => {
                self.handlers.pop();
            }
            Op::Throw { from } => {
                return match self.registers[frame.slot(from)] {
                    exception @ Value::Exception { .. } => Err(Fault::Thrown(exception).into()),
                    other => other.mismatch("an exception to throw"),
                };
            }
            Op::EndFinally { link } => match self.registers[frame.slot(link)] {
                Value::Long(next) => frame.next = next as Address,
                _ => unreachable!("a `finally` block overwrote its link"),
            },
            _ => unreachable!("an operation that gives a value got here"),
        }
        Ok(())
    }

    fn stack_bytes(&self, top: usize) -> usize {
        top * size_of::<Value>() + size_of_val(&*self.callers) + size_of_val(&*self.handlers)
    }

    /// Starts a function whose arguments are in the registers from `base`.
    #[inline]
    fn enter(
        &mut self,
        program: &Program,
        frame: &mut Frame,
        id: FunctionId,
        base: usize,
    ) -> Outcome<()> {
        if self.callers.len() + 1 >= self.max_depth {
            return stop(Limit::Depth);
        }
        let function = program.function(id);
        let top = base + function.registers as usize;
        if top > self.registers.len() || self.callers.len() == self.callers.capacity() {
            self.world.heap.has_room(self.stack_bytes(top))?;
            self.registers
                .resize(top.max(self.registers.len()), Value::Null);
        }
        self.callers.push(std::mem::replace(
            frame,
            Frame {
                next: function.entry,
                base,
                top,
                result: base,
            },
        ));
        Ok(())
    }

    /// Starts the nearest initializer of a field, which stores its result on the node and returns
    /// it.
    fn initialize(
        &mut self,
        program: &Program,
        frame: &mut Frame,
        node: Value,
        field: Symbol,
        to: Register,
    ) -> Outcome<()> {
        let result = frame.slot(to);
        let found = self.world.graph.nearest(&self.world.lineage(node)?, |it| {
            it.initializers.get(&field).copied()
        });
        let Some(initializer) = found else {
            self.registers[result] = Value::Null;
            return Ok(());
        };
        self.enter(program, frame, initializer, frame.top)?;
        self.registers[frame.base] = node;
        frame.result = result;
        Ok(())
    }

    /// The receiver's version of the method that the call was checked against.
    fn dispatch(
        &mut self,
        program: &Program,
        checked: FunctionId,
        base: usize,
    ) -> Outcome<FunctionId> {
        let world = &self.world;
        let expected = program.function(checked);
        let Some(id) = world
            .graph
            .method(&world.lineage(self.registers[base])?, expected.symbol)
        else {
            return fail(format!("the receiver has no method `{}`", expected.name));
        };
        let found = program.function(id);
        let result_fits = expected.returns == Type::Void
            || world.graph.is_subtype(found.returns, expected.returns);
        if !result_fits || found.parameters.len() != expected.parameters.len() {
            return fail(format!(
                "`{}` hides `{}` but has another signature",
                found.name, expected.name
            ));
        }
        if found.parameters != expected.parameters {
            for (argument, &ty) in self.registers[base + 1..].iter_mut().zip(&found.parameters) {
                *argument = world.convert(*argument, ty)?;
            }
        }
        Ok(id)
    }

    fn collect_if_wanted(&mut self, program: &Program, top: usize) -> Outcome<()> {
        if self.world.heap.wants_collection() {
            self.collect(program, top)
        } else {
            Ok(())
        }
    }

    fn collect(&mut self, program: &Program, top: usize) -> Outcome<()> {
        // Registers above the running frame are dead. They are cleared so that none is left
        // pointing at a freed object.
        self.registers[top..].fill(Value::Null);
        let prototypes = (0..self.world.graph.prototypes.len() as u32).map(Value::Node);
        let held = self.registers[..top]
            .iter()
            .chain(&program.constants)
            .chain(self.globals.iter().flatten());
        self.world.heap.collect(prototypes.chain(held.copied()))?;
        self.world.meter.check_clock()
    }
}

impl Comparison {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        }
    }
}

fn compare(world: &World, operator: Comparison, left: Value, right: Value) -> Outcome<bool> {
    match operator {
        Comparison::Equal => world.equal(left, right),
        Comparison::NotEqual => world.equal(left, right).map(|equal| !equal),
        _ => number::compare(left, right).map(|order| operator.holds(order)),
    }
}

fn non_null(receiver: Value, member: &str) -> Outcome {
    if let Value::Null = receiver {
        fail(format!("cannot use `{member}` of null"))
    } else {
        Ok(receiver)
    }
}

fn call_builtin(world: &mut World, builtin: &Builtin, arguments: &[Value]) -> Outcome {
    if let (Form::Method | Form::Property, Some(&receiver)) = (builtin.form, arguments.first()) {
        non_null(receiver, builtin.name)?;
    }
    (builtin.run)(world, arguments)
}

fn call_host(
    world: &mut World,
    program: &Program,
    linked: &Linked,
    arguments: &[Value],
) -> Outcome {
    let export = |&argument: &Value| match argument {
        Value::Node(_) => Ok(world.graph[world.node(argument)?.base].name.as_str().into()),
        Value::Function(id) => Ok(program.function(id).name.as_str().into()),
        _ => world.export(argument),
    };
    let arguments = arguments.iter().map(export).collect::<Outcome<_>>()?;
    // Nothing reaches the outside once the caller has stopped waiting.
    world.meter.check_clock()?;
    let result = linked.host.call(arguments);
    world.meter.check_clock()?;
    match result.or_else(fail)? {
        serde_json::Value::Null => Ok(Value::Null),
        result => world.import(&result, linked.returns),
    }
}
