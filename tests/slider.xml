<mujoco>
  <option timestep="0.05"/>
  <worldbody>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" damping="4"/>
      <geom size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" gear="10" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
