// Images and documents that the daemon has stored.

import { button, h, report } from "../dom.js";

/** @import { ContentBlock } from "#protocol" */

/** @typedef {(blobId: string) => Promise<string>} Blobs Gives a blob's bytes in Base64. */

/** How each type of image that the daemon takes starts, in Base64. SVG is none of them. */
const SIGNATURES = { iVBOR: "png", "/9j/": "jpeg", R0lGOD: "gif", UklGR: "webp" };

/** @param {string} data Base64. */
export function imageUrl(data) {
  const found = Object.entries(SIGNATURES).find(([start]) => data.startsWith(start));
  return found && `data:image/${found[1]};base64,${data}`;
}

/** @param {string} data */
export const fromBase64 = (data) => Uint8Array.from(atob(data), (it) => it.charCodeAt(0));

/**
 * @param {ContentBlock[]} content
 * @param {Blobs} blobs
 */
export function mediaOf(content, blobs) {
  return content.map((block) => {
    if (block.type === "image") return picture(block.blobId, blobs);
    return (
      block.type === "document" && h("p.faint", `A document of ${Math.ceil(block.bytes / 1000)} kB`)
    );
  });
}

/**
 * It is fetched once it comes into view.
 * @param {string} blobId
 * @param {Blobs} blobs
 */
function picture(blobId, blobs) {
  const image = h("img", { alt: "An image" });
  const frame = button(image, () => frame.classList.toggle("large"), "picture");
  frame.title = "Enlarge or shrink";
  const observer = new IntersectionObserver((changes) => {
    if (!changes.some((change) => change.isIntersecting)) return;
    observer.disconnect();
    blobs(blobId).then((data) => image.setAttribute("src", imageUrl(data) ?? ""), report);
  });
  observer.observe(frame);
  return frame;
}
