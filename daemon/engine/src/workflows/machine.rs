//! The process that runs one script in QuickJS. It has no environment, and only talks on its pipes.

use std::io::{self, Write};
use std::sync::mpsc;

use clauded_proto::one_line;
use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Function, Object, Promise, Runtime};

use super::script::{Line, News, Order};

const PRELUDE: &str = include_str!("prelude.js");
/// In stack traces.
const FILE: &str = "script";
const THREAD_STACK_BYTES: usize = 8 << 20;
const SCRIPT_STACK_BYTES: usize = 1 << 20;
const LOG_LINES: u32 = 2000;
const ERROR_CHARS: usize = 1000;

/// Without `performance` and `WeakRef`, which would show the clock and the collector.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

struct Machine<'js> {
    ctx: Ctx<'js>,
    /// The prelude's functions, once a script runs.
    driver: Option<Object<'js>>,
    memory_mb: u16,
}

/// The whole life of that process. It ends with its input, even while the script computes, and so
/// never outlives the daemon.
pub fn run_script(memory_mb: u16) -> io::Result<()> {
    let (orders, taken) = mpsc::channel();
    std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || {
        let _ = serve(taken, memory_mb);
        std::process::exit(1)
    })?;
    for line in io::stdin().lines() {
        let _ = orders.send(serde_json::from_str(&line?)?);
    }
    Ok(())
}

fn serve(orders: mpsc::Receiver<Order>, memory_mb: u16) -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(usize::from(memory_mb) << 20);
    runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
    Context::custom::<Intrinsics>(&runtime)?.with(|ctx| {
        let mut machine = Machine { ctx, driver: None, memory_mb };
        for order in orders {
            let news = machine.obey(order).catch(&machine.ctx).map_err(thrown);
            let mut news =
                news.unwrap_or_else(|error| News { error: Some(error), ..News::default() });
            news.error = news.error.map(|error| machine.explained(&error));
            writeln!(io::stdout(), "{}", serde_json::to_string(&news)?)?;
        }
        Ok(())
    })
}

impl<'js> Machine<'js> {
    fn obey(&mut self, order: Order) -> rquickjs::Result<News> {
        match order {
            Order::ReadMeta { source } => {
                let body: Function = self.compile(source)?.call(())?;
                let meta: rquickjs::Value = body.call::<_, Promise>(())?.finish()?;
                let result = self.ctx.json_stringify(meta)?.map(|it| it.to_string()).transpose()?;
                return Ok(News { result, ..News::default() });
            }
            Order::Start { source, args, max_steps } => {
                let prelude: Function = self.ctx.eval(PRELUDE)?;
                self.driver = Some(prelude.call((max_steps, LOG_LINES))?);
                self.function("start")?.call::<_, ()>((self.compile(source)?, args))?;
            }
            Order::Settle { answer } => self.function("settle")?.call((answer,))?,
        }
        // A job that throws ends only its own chain of promises.
        while self.ctx.drain_jobs().is_err() {}
        let json: String = self.function("take")?.call(())?;
        let mut news: News = serde_json::from_str(&json).map_err(io::Error::from)?;
        if !news.waits && news.result.is_none() && news.error.is_none() {
            news.error = Some("the script waits for a promise that nothing will settle".into());
        }
        news.lines.extend(news.dropped.take().map(|(count, error)| {
            let text = format!("{count} of the items became null, the last for this: {error}");
            Line { text, is_phase: false }
        }));
        Ok(news)
    }

    fn function(&self, name: &str) -> rquickjs::Result<Function<'js>> {
        self.driver.as_ref().ok_or(rquickjs::Error::Unknown)?.get(name)
    }

    fn compile(&self, source: String) -> rquickjs::Result<Function<'js>> {
        let mut options = EvalOptions::default();
        options.filename = Some(FILE.into());
        self.ctx.eval_with_options(source, options)
    }

    /// From an error and its stack, on one line and with the place in the script.
    fn explained(&self, thrown: &str) -> String {
        let (message, stack) = thrown.split_once("\n    at ").unwrap_or((thrown, ""));
        // QuickJS throws null where it has no room even for an error.
        if matches!(message.trim(), "InternalError: out of memory" | "null") {
            return format!(
                "the script needs more than {} MB (workflows.script_memory_mb in config.toml)",
                self.memory_mb
            );
        }
        let mut places = stack.split([' ', '(']).filter_map(|word| word.strip_prefix(FILE));
        let line = places.find_map(|place| place.strip_prefix(':')?.split(':').next());
        let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        place + &one_line(message, ERROR_CHARS)
    }
}

/// With its stack, as the prelude gives an error.
fn thrown(error: CaughtError<'_>) -> String {
    match error {
        CaughtError::Exception(thrown) => {
            let (message, stack) = (thrown.message(), thrown.stack());
            let name: String = thrown.get("name").unwrap_or_default();
            format!("{name}: {}\n{}", message.unwrap_or_default(), stack.unwrap_or_default())
        }
        CaughtError::Value(value) if value.is_null() => "null".into(),
        other => other.to_string(),
    }
}
