// A job's prompts and transcripts are escaped HTML, packed until its section is first opened.
document.addEventListener("toggle", async ({ target }) => {
  const holder = target.open && target.querySelector(":scope > [data-packed]");
  if (!holder) return;
  const bytes = Uint8Array.from(atob(holder.dataset.packed), (character) => character.charCodeAt(0));
  delete holder.dataset.packed;
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  holder.innerHTML = await new Response(unpacked).text();
}, true);
