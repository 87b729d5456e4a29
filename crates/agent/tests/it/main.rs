mod bench;
mod budget;
mod llama;
mod mcp;
mod privacy;
mod providers;
mod run;
mod tools;
