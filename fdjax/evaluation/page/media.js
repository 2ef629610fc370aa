// An episode's curve, heat and video stay base64 until it is selected. media.py packs them.

const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

async function loadMedia(id) {
  // The browser may still be reading the file. An element is whole once something follows it.
  while (document.readyState === "loading" && !byId(`media-${id}`)?.nextSibling) {
    await new Promise((resume) => setTimeout(resume, 30));
  }
  const [data, video] = byId(`media-${id}`).textContent.split(" ");
  const inflated = new Blob([bytes(data)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const media = await new Response(inflated).json();
  return {
    ...media,
    video: video ? new Blob([bytes(video)], { type: "video/mp4" }) : null,
    // A tick is a frame of the video, and a step is a score. The first ticks have no score.
    lead: media.frames.length - media.scores.length,
  };
}

// The first tick that shows this frame of the dataset, or a later one.
function tickAt(media, frame) {
  const tick = media.frames.findIndex((candidate) => candidate >= frame);
  return tick < 0 ? media.frames.length - 1 : tick;
}
